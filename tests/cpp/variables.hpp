#pragma once

#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace test {

/// Changes this process's environment until it is destroyed. Each setting is NAME=VALUE.
class Variables {
 public:
  explicit Variables(const std::vector<std::string>& settings) { set(settings); }
  Variables(const Variables&) = delete;
  Variables& operator=(const Variables&) = delete;

  ~Variables() {
    for (const auto& [name, value] : saved_) {
      value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
    }
  }

  void set(const std::vector<std::string>& settings) {
    for (const std::string& setting : settings) {
      const std::string name = setting.substr(0, setting.find('='));
      const char* value = std::getenv(name.c_str());
      saved_.emplace(name, value != nullptr ? std::optional<std::string>(value) : std::nullopt);
      ::setenv(name.c_str(), setting.substr(name.size() + 1).c_str(), 1);
    }
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace test
