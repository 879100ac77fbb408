#include "device/module.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <sstream>

#include "base/codec.hpp"
#include "base/settings.hpp"
#include "device/event.hpp"
#include "device/module_cache.hpp"

namespace tensorbus {

namespace kernels {
/// What the dialect adds to a plugin's primitives. The build embeds it.
extern const char* const dialect_source;
}  // namespace kernels

namespace {

tb_sink sink_into(std::string& output) {
  return {&output, [](void* context, const void* data, std::size_t bytes) noexcept {
            static_cast<std::string*>(context)->append(static_cast<const char*>(data), bytes);
          }};
}

/// Calls an entry whose last parameter is a sink.
template <class Entry, class... Arguments>
std::string text_from(Backend& backend, Entry tb_plugin::* entry, Arguments... arguments) {
  std::string output;
  const tb_sink sink = sink_into(output);
  backend.call(entry, arguments..., &sink);
  return output;
}

void check_request(const Backend& backend, std::string_view source, const CompileOptions& options) {
  if (backend.table().launch == nullptr) fail<Unsupported>("{} has no kernels", backend.name());
  const DeviceProperties& limits = backend.properties();
  if (!std::has_single_bit(limits.warp_width) || limits.max_threads_per_block == 0) {
    fail<Unsupported>("{}: its plugin describes warps of {} and blocks of {} threads",
                      backend.name(), limits.warp_width, limits.max_threads_per_block);
  }
  const auto has_null = [](std::string_view words) { return words.find('\0') != words.npos; };
  if (has_null(source) || std::ranges::any_of(options.options, has_null)) {
    fail<InvalidArgument>("the source or an option has a null character");
  }
}

std::string as_c_string(std::string_view name) {
  std::string literal = "\"";
  for (const char letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') literal += '\\';
    literal += code < ' ' ? '?' : letter;
  }
  return literal + '"';
}

std::string users_source(Backend& backend, std::string_view source) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::string text(source.substr(source.starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
  if (backend.table().rewrite_source == nullptr) return text;
  return text_from(backend, &tb_plugin::rewrite_source, text.c_str());
}

/// On the compiler's command line, a macro such as T would rewrite the dialect too.
bool is_users_macro(std::string_view option) {
  if (option.size() < 3 || !(option.starts_with("-D") || option.starts_with("-U"))) return false;
  return !option.substr(2).starts_with("TB_") && option[2] != '_';
}

std::string as_directive(std::string_view option) {
  const std::string_view macro = option.substr(2, option.find('\n') - 2);
  if (option.starts_with("-U")) return text("#undef {}\n", macro);
  const std::size_t equals = macro.find('=');
  return text("#define {} {}\n", macro.substr(0, equals),
              equals == macro.npos ? "1" : macro.substr(equals + 1));
}

std::string with_dialect(Backend& backend, std::string_view source, const CompileOptions& options) {
  std::string macros;
  for (const std::string& option : options.options) {
    if (is_users_macro(option)) macros += as_directive(option);
  }
  return text(
      "#define TB_WARP_WIDTH {}\n#define TB_MAX_THREADS_PER_BLOCK {}\n{}\n{}\n"
      "#line 1 \"options\"\n{}\n#line 1 {}\n{}\n",
      backend.properties().warp_width, backend.properties().max_threads_per_block,
      text_from(backend, &tb_plugin::runtime_source), kernels::dialect_source, macros,
      as_c_string(options.name), source);
}

/// Its lines as the preprocessor sees them.
std::string without_continuations(std::string_view source) {
  std::string joined;
  for (const char letter : source) {
    if (letter == '\r') continue;
    if (letter == '\n' && joined.ends_with('\\')) {
      joined.pop_back();
    } else {
      joined += letter;
    }
  }
  return joined;
}

bool may_name_file(std::string_view option) {
  constexpr std::array starts{"-imacros", "-L", "-Wl,", "-Wp,", "-specs", "-fplugin", "-fprofile"};
  return !option.starts_with('-') || option.find("include") != option.npos ||
         std::ranges::any_of(starts, [&](const char* start) { return option.starts_with(start); });
}

/// Such as -march=native. Machines with unlike processors may share a home folder.
bool is_for_this_machine(std::string_view option) { return option.ends_with("=native"); }

/// It errs towards yes.
bool reads_files(std::string_view source, const std::vector<std::string>& options) {
  std::istringstream lines(without_continuations(source));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t directive = std::min(line.find('#'), line.find("%:"));
    for (const char* word : {"include", "embed", "import"}) {
      if (line.find(word, directive) != std::string::npos) return true;
    }
  }
  return std::ranges::any_of(options, may_name_file);
}

std::optional<CacheEntry> entry_for(Backend& backend, std::string_view source,
                                    const std::string& whole, const CompileOptions& options) {
  if (!options.cache || backend.table().identify_compiler == nullptr) return std::nullopt;
  if (reads_files(source, options.options)) {
    log(text("{} is not cached, because it includes a file", quote(options.name)));
    return std::nullopt;
  }
  if (std::ranges::any_of(options.options, is_for_this_machine)) {
    log(text("{} is not cached, because it is for this machine alone", quote(options.name)));
    return std::nullopt;
  }
  const std::vector<std::string> parts{backend.table().type, backend.properties().model,
                                       text_from(backend, &tb_plugin::identify_compiler), whole};
  return CacheEntry(encode(parts) + encode(options.options));
}

Compiled compile(Backend& backend, const std::string& whole, const CompileOptions& options) {
  Compiled compiled;
  const tb_sink image = sink_into(compiled.image);
  const tb_sink log = sink_into(compiled.log);
  std::vector<const char*> words;
  for (const std::string& option : options.options) {
    if (!is_users_macro(option)) words.push_back(option.c_str());
  }
  const tb_compilation request{sizeof request, whole.c_str(), words.size(),
                               words.data(),   &image,        &log};
  try {
    backend.call(&tb_plugin::compile, &request);
  } catch (const Error& error) {
    if (compiled.log.empty()) throw;
    fail_as(error.kind(), text("{}\n{}", error.what(), compiled.log));
  }
  return compiled;
}

}  // namespace

namespace detail {

LoadedModule::LoadedModule(Backend& backend, std::string_view source, const CompileOptions& options)
    : backend_(backend) {
  check_request(backend, source, options);
  const std::string rewritten = users_source(backend, source);
  const std::string whole = with_dialect(backend, rewritten, options);
  const std::optional<CacheEntry> entry = entry_for(backend, rewritten, whole, options);
  std::optional<Compiled> compiled = entry ? entry->read() : std::nullopt;
  cached_ = compiled && try_load(compiled->image);
  if (!cached_) {
    compiled = compile(backend, whole, options);
    load(compiled->image);
    if (entry) entry->write(*compiled);
  }
  log_ = std::move(compiled->log);
}

void LoadedModule::load(std::string_view image) {
  backend_.call(&tb_plugin::load_module, image.data(), image.size(), &handle_);
  const auto unload = [&backend = backend_](void* module) {
    backend.release(&tb_plugin::unload_module, module);
  };
  owner_ = outlive_device_work(backend_, std::shared_ptr<void>(handle_, unload));
}

bool LoadedModule::try_load(std::string_view image) try {
  load(image);
  return true;
} catch (const Error& error) {
  tensorbus::log(text("a cached module is rebuilt: {}", error.what()));
  return false;
}

}  // namespace detail
}  // namespace tensorbus
