#include "tokens.h"

#include <cctype>
#include <charconv>

namespace sim {

std::vector<Token> tokenize(std::string_view text) {
  auto inWord = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
  };
  std::vector<Token> tokens;
  int line = 1;
  for (size_t at = 0, end; at < text.size(); at = end) {
    end = at + 1;
    if (std::isspace(static_cast<unsigned char>(text[at]))) {
      line += text[at] == '\n';
    } else if (text.substr(at, 2) == "//") {
      end = std::min(text.find('\n', at), text.size());
    } else {
      while (inWord(text[at]) && end < text.size() && inWord(text[end]))
        ++end;
      tokens.push_back({text.substr(at, end - at), line});
    }
  }
  return tokens;
}

Type parseType(std::string_view name) {
  if (name == "pred")
    return {Type::Pred, 1};
  static const std::pair<std::string_view, Type::Kind> prefixes[] = {
      {"bf", Type::BFloat},  {"tf", Type::TF32},  {"b", Type::Bits},
      {"u", Type::Unsigned}, {"s", Type::Signed}, {"f", Type::Float}};
  static const std::pair<std::string_view, Type> sizes[] = {
      {"8", {Type::None, 8}},
      {"16", {Type::None, 16}},
      {"32", {Type::None, 32}},
      {"64", {Type::None, 64}},
      {"16x2", {Type::None, 16, 2}}};
  for (auto [prefix, kind] : prefixes)
    for (auto [size, type] : sizes)
      if (name.starts_with(prefix) && name.substr(prefix.size()) == size)
        return {kind, type.bits, type.count};
  return {};
}

void Cursor::fail(const std::string &cause) const {
  throw Fault(InvalidPtx, "PTX line " + std::to_string(line()) + ": " + cause);
}

std::string_view Cursor::take() {
  if (atEnd())
    fail("the text ends too soon");
  return (*tokens)[position++].text;
}

bool Cursor::accept(std::string_view text) {
  if (peek() != text)
    return false;
  ++position;
  return true;
}

void Cursor::expect(std::string_view text) {
  if (!accept(text))
    fail("expected '" + std::string(text) + "', not '" + std::string(peek()) +
         "'");
}

void Cursor::skipPast(std::string_view text) {
  while (take() != text)
    continue;
}

std::optional<uint64_t> Cursor::acceptLiteral() {
  if (accept("-"))
    return -literal();
  if (atEnd() || !std::isdigit(static_cast<unsigned char>(peek()[0])))
    return std::nullopt;
  std::string_view text = take();
  // 0f and 0d give the bits of a float and of a double in hexadecimal.
  bool isHex = text.size() > 2 && text[0] == '0' && std::isalpha(text[1]);
  text.remove_prefix(isHex ? 2 : 0);
  text.remove_suffix(text.back() == 'U');
  uint64_t value = 0;
  const char *end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value, isHex ? 16 : 10).ptr != end)
    fail("a literal of an unknown form: " + std::string(text));
  return value;
}

uint64_t Cursor::literal() {
  if (auto value = acceptLiteral())
    return *value;
  fail("expected a number, not '" + std::string(peek()) + "'");
}

Declaration Cursor::declaration() {
  Declaration result;
  size_t element = 0;
  bool isPointer = false;
  while (peek().starts_with('.')) {
    std::string_view word = take().substr(1);
    isPointer |= word == "ptr";
    if (word == "align") {
      // After .ptr it is the alignment of what the pointer points to.
      size_t alignment = literal();
      result.alignment = isPointer ? result.alignment : alignment;
    } else if (Type type = parseType(word); type.bits) {
      element = type.bits * type.count / 8;
    }
  }
  if (!element)
    fail("a declaration with no type");
  result.name = take();
  result.alignment = std::max(result.alignment, element);
  result.bytes = element;
  if (accept("[")) {
    result.bytes *= acceptLiteral().value_or(0);
    expect("]");
  }
  if (accept("=")) {
    bool isList = accept("{");
    do {
      uint64_t value = literal();
      for (size_t byte = 0; byte < element; ++byte)
        result.initial.push_back(value >> 8 * byte);
    } while (isList && accept(","));
    if (isList)
      expect("}");
  }
  return result;
}

std::vector<Declaration> Cursor::parameters() {
  std::vector<Declaration> result;
  if (accept("("))
    while (!accept(")")) {
      result.push_back(declaration());
      accept(",");
    }
  return result;
}

} // namespace sim
