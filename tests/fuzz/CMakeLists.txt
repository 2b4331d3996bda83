# libFuzzer programs. To run one: build-asan/NAME_fuzz $(mktemp -d) tests/fuzz/seeds/NAME
add_custom_target(fuzzers)
foreach(name batch commands format request units)
  add_executable(${name}_fuzz ${name}_fuzz.cpp)
  target_include_directories(${name}_fuzz PRIVATE ..)
  target_link_libraries(${name}_fuzz PRIVATE bloomgauge_server)
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzz)
endforeach()
