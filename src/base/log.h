#pragma once

#include <fmt/core.h>

#include <exception>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

/// One JSON object a line on standard error: time, level, event, then the event's own fields.
/// No call waits for the reader. If it falls 1 MiB behind, lines are dropped, and a later line says
/// how many. `exit` and `quick_exit` wait up to a second for what is queued.
namespace bloomgauge::log {

enum class Level { Info, Warning, Error, Off };

struct Field {
  Field(std::string_view field, std::string_view text);
  template <class Number>
  requires std::is_arithmetic_v<Number> Field(std::string_view field, Number number)
      : name(field), json(fmt::format("{}", number)) {}
  template <class Number>
  Field(std::string_view field, std::optional<Number> number)
      : name(field), json(number ? fmt::format("{}", *number) : "null") {}

  std::string_view name;
  std::string json;
};
using Fields = std::initializer_list<Field>;

void set_lowest_level(Level level);
void write(Level level, std::string_view event, Fields fields);
/// Writes a line that is not an event, such as the reason for exiting.
void write_text(std::string line);

inline void info(std::string_view event, Fields fields) { write(Level::Info, event, fields); }
inline void warning(std::string_view event, Fields fields) { write(Level::Warning, event, fields); }
inline void error(std::string_view event, Fields fields) { write(Level::Error, event, fields); }

/// Runs a background task, and logs what it throws.
template <class Task>
void any_failure_of(const Task& task) try {
  task();
} catch (const std::exception& failure) {
  error("background_task_failed", {{"reason", failure.what()}});
}

}  // namespace bloomgauge::log
