// PTX text as tokens, and the declarations that are read from them.

#ifndef FLOWIR_SIMULATOR_TOKENS_H
#define FLOWIR_SIMULATOR_TOKENS_H

#include "program.h"

#include <optional>

namespace sim {

struct Token {
  std::string_view text;
  int line;
};

std::vector<Token> tokenize(std::string_view text);

/// A type from its name without the dot. Its kind is None for any other word.
Type parseType(std::string_view name);

/// A variable or a parameter, such as `.shared .align 16 .b8 tile[512]`.
struct Declaration {
  std::string name;
  size_t alignment = 0, bytes = 0;
  std::vector<uint8_t> initial;
};

class Cursor {
public:
  explicit Cursor(const std::vector<Token> &tokens) : tokens(&tokens) {}

  bool atEnd() const { return position >= tokens->size(); }
  int line() const { return atEnd() ? 0 : (*tokens)[position].line; }
  std::string_view peek() const {
    return atEnd() ? "" : (*tokens)[position].text;
  }
  std::string_view take();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  void skipPast(std::string_view text);
  /// The bits of an integer or floating-point literal, if one is next.
  std::optional<uint64_t> acceptLiteral();
  uint64_t literal();
  Declaration declaration();
  /// A list in parentheses, or none.
  std::vector<Declaration> parameters();
  [[noreturn]] void fail(const std::string &cause) const;

private:
  const std::vector<Token> *tokens;
  size_t position = 0;
};

} // namespace sim

#endif
