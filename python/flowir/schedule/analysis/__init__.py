"""What schedules know about a loop nest: its addresses, accesses and dependences."""
