// RUN: flowir-opt --load-passes=%S/Inputs/passes.py %s --echo \
// RUN:   --echo='max-count=5 scale=0.5 loud names=a,b mode=best' 2>&1 | FileCheck %s
// CHECK: remark: Echo(max_count=3, scale=1.0, loud=False, names=(), mode='fast')
// CHECK: remark: Echo(max_count=5, scale=0.5, loud=True, names=('a', 'b'), mode='best')

// RUN: not flowir-opt --load-passes=%S/Inputs/passes.py %s --echo=mode=slow 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: option 'mode' must be one of fast, best, not 'slow'

// RUN: flowir-opt --load-passes=%S/Inputs/passes.py --help | FileCheck %s --check-prefix=HELP
// HELP: --load-passes=FILE.py
// HELP: --echo {{.*}} Report the options as a remark.
// HELP: --max-count[=<int>] {{.*}} how many at most
// HELP: --flow-outline-dispatches

// RUN: not flowir-opt --load-passes=%S/Inputs/missing.py %s 2>&1 | FileCheck %s --check-prefix=MISSING
// MISSING: flowir-opt: error: cannot load passes from {{.*}}missing.py: FileNotFoundError
// MISSING-NOT: Traceback
