// Reads the PTX that LLVM and libdevice write. Calls are inlined as they are
// read. Anything not understood is an error, never skipped.

#include "memory.h"
#include "tokens.h"

#include <algorithm>
#include <cstring>
#include <deque>

namespace sim {
namespace {

struct Function {
  std::vector<Declaration> results, parameters;
  Cursor body;
  unsigned maxThreads = 1024;
};

struct Symbol {
  Space space;
  uint64_t address;
};

struct Source {
  std::map<std::string, Function, std::less<>> functions;
  std::map<std::string, Symbol, std::less<>> symbols;
  size_t sharedBytes = 0;
};

size_t place(size_t &used, const Declaration &variable) {
  size_t offset = (used + variable.alignment - 1) & ~(variable.alignment - 1);
  used = offset + variable.bytes;
  return offset;
}

void readModifiers(const Opcode &op, Instruction &i) {
  static const std::map<std::string, Space> spaces = {{"global", Space::Global},
                                                      {"const", Space::Global},
                                                      {"shared", Space::Shared},
                                                      {"local", Space::Local}};
  static const std::map<std::string, Rounding> roundings = {
      {"rz", Rounding::Zero},        {"rzi", Rounding::Zero},
      {"rm", Rounding::Down},        {"rmi", Rounding::Down},
      {"rp", Rounding::Up},          {"rpi", Rounding::Up},
      {"rna", Rounding::NearestAway}};
  for (const std::string &part : op.parts) {
    if (Type type = parseType(part); type.bits) {
      i.type = i.type.bits ? i.type : type;
      i.source = type;
    } else if (spaces.count(part)) {
      i.space = spaces.at(part);
    } else if (roundings.count(part)) {
      i.rounding = roundings.at(part);
    }
  }
  i.flush = op.has("ftz");
  i.approximate = op.has("approx") || op.has("full");
  i.saturate = op.has("sat");
}

/// Appends one function's body to a kernel.
class BodyReader {
public:
  BodyReader(const Source &source, Kernel &kernel, Cursor body, int depth)
      : source(source), kernel(kernel), in(body), depth(depth), scopes(1) {}

  void bind(const std::string &name, Symbol symbol) {
    scopes.back().symbols[name] = symbol;
  }

  void read() {
    in.expect("{");
    scopes.emplace_back();
    while (scopes.size() > 1)
      statement();
    labels[End] = kernel.code.size();
    for (auto &[at, names] : jumps)
      for (std::string_view name :
           tables.count(names) ? tables[names] : std::vector{names}) {
        if (!labels.count(name))
          in.fail("no label " + std::string(name));
        kernel.code[at].targets.push_back(labels[name]);
      }
  }

private:
  static constexpr std::string_view End = "end of function";
  struct Scope {
    /// A name's first register. `%r<9>` is entered as `%r`.
    std::map<std::string, std::pair<int, int>, std::less<>> registers;
    std::map<std::string, Symbol, std::less<>> symbols;
  };

  void statement() {
    if (in.accept("{")) {
      scopes.emplace_back();
    } else if (in.accept("}")) {
      scopes.pop_back();
    } else if (in.accept(".pragma")) {
      in.skipPast(";");
    } else if (in.peek().starts_with(".reg")) {
      declareRegisters();
    } else if (in.peek() == ".local" || in.peek() == ".param") {
      Declaration variable = in.declaration();
      bind(variable.name, {Space::Local, place(kernel.localBytes, variable)});
      in.expect(";");
    } else if (in.peek() == ".shared") {
      Declaration variable = in.declaration();
      bind(variable.name,
           {Space::Shared, place(kernel.staticSharedBytes, variable)});
      in.expect(";");
    } else if (!in.accept(";")) {
      instruction();
    }
  }

  void declareRegisters() {
    while (in.peek().starts_with('.'))
      in.take();
    do {
      std::string name(in.take());
      int count = 1;
      if (in.accept("<")) {
        count = in.literal();
        in.expect(">");
      }
      scopes.back().registers[name] = {kernel.registers, count};
      kernel.registers += count;
    } while (in.accept(","));
    in.expect(";");
  }

  int literal(uint64_t value) {
    auto [entry, isNew] = kernel.literals.emplace(value, kernel.registers);
    kernel.registers += isNew;
    return entry->second;
  }

  const Symbol *findSymbol(std::string_view name) const {
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
      if (auto it = scope->symbols.find(name); it != scope->symbols.end())
        return &it->second;
    auto it = source.symbols.find(name);
    return it == source.symbols.end() ? nullptr : &it->second;
  }

  int value() {
    if (auto number = in.acceptLiteral())
      return literal(*number);
    std::string_view name = in.take();
    size_t digits = name.find_last_not_of("0123456789") + 1;
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
      auto &registers = scope->registers;
      if (auto it = registers.find(name); it != registers.end())
        return it->second.first;
      auto it = registers.find(name.substr(0, digits));
      int number = std::atoi(std::string(name.substr(digits)).c_str());
      if (it != registers.end() && number < it->second.second)
        return it->second.first + number;
    }
    if (const Symbol *symbol = findSymbol(name))
      return literal(symbol->address);
    static const std::map<std::string_view, int> specials = {
        {"%tid", Tid},       {"%ntid", Ntid},     {"%ctaid", Ctaid},
        {"%nctaid", Nctaid}, {"%laneid", LaneId}, {"_", Sink}};
    size_t dot = name.find('.');
    auto special = specials.find(name.substr(0, dot));
    if (special == specials.end())
      in.fail("nothing is named " + std::string(name));
    return special->second + (dot == name.npos ? 0 : (name.back() - 'x') % 3);
  }

  void operands(Opcode &op, Instruction &i) {
    for (int addresses = 0; !in.accept(";"); in.accept(",")) {
      size_t before = i.operands.size();
      if (in.accept("[")) {
        if (const Symbol *symbol = findSymbol(in.peek()))
          i.space = symbol->space;
        i.operands.push_back(value());
        i.offsets[addresses++ % 2] = in.accept("+") ? in.literal() : 0;
        in.expect("]");
      } else {
        bool isVector = in.accept("{");
        do
          i.operands.push_back(value());
        while (in.accept(isVector ? "," : "|"));
        if (isVector)
          in.expect("}");
      }
      op.widths.push_back(i.operands.size() - before);
    }
  }

  std::vector<Symbol> arguments() {
    std::vector<Symbol> result;
    if (in.accept("("))
      for (; !in.accept(")"); in.accept(",")) {
        const Symbol *symbol = findSymbol(in.take());
        if (!symbol)
          in.fail("a call's argument must be a .param variable");
        result.push_back(*symbol);
      }
    in.accept(",");
    return result;
  }

  void call() {
    std::vector<Symbol> results = arguments();
    std::string name(in.take());
    in.accept(",");
    std::vector<Symbol> given = arguments();
    auto callee = source.functions.find(name);
    if (callee == source.functions.end() || depth > 16)
      in.fail("cannot inline the call of " + name);
    const Function &function = callee->second;
    BodyReader reader(source, kernel, function.body, depth + 1);
    for (size_t at = 0; at < results.size(); ++at)
      reader.bind(function.results.at(at).name, results[at]);
    for (size_t at = 0; at < given.size(); ++at)
      reader.bind(function.parameters.at(at).name, given[at]);
    reader.read();
  }

  void label(std::string_view name) {
    labels[name] = kernel.code.size();
    if (in.accept(".branchtargets"))
      do
        tables[name].push_back(in.take());
      while (in.accept(","));
  }

  void instruction() {
    Instruction i;
    i.line = in.line();
    if (in.accept("@")) {
      i.negated = in.accept("!");
      i.guard = value();
    }
    std::string_view word = in.take();
    if (in.accept(":"))
      return label(word);
    Opcode op{std::string(word), {""}, {}};
    for (char c : word)
      c == '.' ? void(op.parts.emplace_back()) : op.parts.back().push_back(c);

    if (op.name() == "call" && i.guard < 0)
      return call();
    if (op.name() == "brx") {
      i.flow = Instruction::Table;
      i.operands.push_back(value());
      in.expect(",");
      jumps.emplace_back(kernel.code.size(), in.take());
    } else if (op.name() == "bra" || (op.name() == "ret" && depth)) {
      i.flow = Instruction::Branch;
      jumps.emplace_back(kernel.code.size(),
                         op.name() == "bra" ? in.take() : End);
    } else {
      readModifiers(op, i);
      operands(op, i);
      decode(op, i);
    }
    kernel.code.push_back(std::move(i));
  }

  void decode(const Opcode &op, Instruction &i) {
    if (op.name() == "ret")
      i.flow = Instruction::Return;
    else if (op.name() == "exit")
      i.flow = Instruction::Exit;
    else if (op.text == "bar.sync" && op.widths.size() == 1)
      i.flow = Instruction::Barrier;
    else if (op.name() == "trap")
      i.run = [](Warp &, const Instruction &, uint32_t) {
        throw Fault(LaunchFailed, "a trap");
      };
    else if (!decodeMove(op, i) && !decodeAccess(op, i) &&
             !decodeCollective(op, i) && !decodeFloating(op, i) &&
             !decodeInteger(op, i))
      throw Fault(InvalidPtx, "PTX line " + std::to_string(i.line) +
                                  ": the simulator does not know " + op.text);
    bool mayBeShared = i.space == Space::Shared || i.space == Space::Generic;
    unsigned stored =
        op.name() == "cp" && !op.has("cg") && i.operands.size() > 2 ? 4
        : op.name() == "st" && mayBeShared ? op.widths.at(1) * i.type.bits / 8
                                           : 16;
    kernel.cellBytes = std::min(kernel.cellBytes, stored);
    if (i.space != Space::Global && i.space != Space::Generic)
      return;
    if (op.name() == "st" || op.name() == "atom") {
      unsigned count = op.name() == "st" ? op.widths.at(1) : 1;
      kernel.globalCellBytes =
          std::min(kernel.globalCellBytes, count * i.type.bits / 8);
    }
  }

  const Source &source;
  Kernel &kernel;
  Cursor in;
  int depth;
  std::deque<Scope> scopes;
  std::map<std::string_view, int> labels;
  std::map<std::string_view, std::vector<std::string_view>> tables;
  std::vector<std::pair<size_t, std::string_view>> jumps;
};

/// Reads a function's header and steps over its body. Returns its name.
std::string readFunction(Cursor &in, Source &source) {
  Function function{in.parameters(), {}, in};
  std::string name(in.take());
  function.parameters = in.parameters();
  while (in.peek() != "{") {
    std::string_view word = in.take();
    if (word == ";")
      return name;
    if (word == ".maxntid" || word == ".reqntid")
      for (function.maxThreads = in.literal(); in.accept(",");)
        function.maxThreads *= in.literal();
  }
  function.body = in;
  int open = 0;
  do {
    std::string_view word = in.take();
    open += (word == "{") - (word == "}");
  } while (open);
  source.functions.insert_or_assign(name, function);
  return name;
}

void readKernel(const Source &source, const std::string &name, Kernel &kernel) {
  const Function &function = source.functions.at(name);
  kernel.name = name;
  kernel.maxThreads = function.maxThreads;
  kernel.staticSharedBytes = source.sharedBytes;
  BodyReader reader(source, kernel, function.body, 0);
  for (const Declaration &parameter : function.parameters) {
    size_t offset = place(kernel.parameterBytes, parameter);
    kernel.parameters.push_back({offset, parameter.bytes});
    reader.bind(parameter.name, {Space::Param, offset});
  }
  reader.read();
  kernel.code.emplace_back().flow = Instruction::Return;
}

} // namespace

void parseModule(const char *text, Module &module) {
  std::vector<Token> tokens = tokenize(text);
  Source source;
  std::vector<std::string> entries;
  std::vector<Declaration> dynamicShared;
  for (Cursor in(tokens); !in.atEnd();) {
    std::string_view word = in.take();
    if (word == ".version") {
      std::string version(in.take());
      module.version = std::stoi(version) * 10 + (version.back() - '0');
    } else if (word == ".target") {
      module.target = std::stoi(std::string(in.take().substr(3)));
    } else if (word == ".address_size") {
      in.expect("64");
    } else if (word == ".entry") {
      entries.push_back(readFunction(in, source));
    } else if (word == ".func") {
      readFunction(in, source);
    } else if (word == ".shared") {
      Declaration variable = in.declaration();
      if (variable.bytes)
        source.symbols[variable.name] = {Space::Shared,
                                         place(source.sharedBytes, variable)};
      else
        dynamicShared.push_back(variable);
    } else if (word == ".global" || word == ".const") {
      Declaration variable = in.declaration();
      uint64_t address = globalMemory().allocate(variable.bytes);
      module.variables[variable.name] = address;
      source.symbols[variable.name] = {Space::Global, address};
      variable.initial.resize(variable.bytes);
      std::memcpy(globalMemory().find(address, variable.bytes),
                  variable.initial.data(), variable.bytes);
    } else if (word != ".visible" && word != ".extern" && word != ".weak" &&
               word != ";") {
      in.fail("unexpected '" + std::string(word) + "'");
    }
  }
  for (const Declaration &variable : dynamicShared)
    source.symbols[variable.name] = {Space::Shared,
                                     place(source.sharedBytes, variable)};
  for (const std::string &name : entries)
    readKernel(source, name, module.kernels[name]);
}

} // namespace sim
