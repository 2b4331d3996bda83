find_package(CLI11 REQUIRED)

add_executable(load_generator load_generator.cpp link.cpp reply_reader.cpp request_writer.cpp)
target_link_libraries(load_generator PRIVATE bloomgauge_base CLI11::CLI11)

find_package(benchmark REQUIRED)
add_executable(microbench engine_bench.cpp table_bench.cpp)
target_link_libraries(microbench PRIVATE bloomgauge_storage benchmark::benchmark_main)

# Our tables choose their vector instructions at run time. Their rivals can only when compiled.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native HAS_MARCH_NATIVE)
if(HAS_MARCH_NATIVE)
  set_source_files_properties(table_bench.cpp PROPERTIES COMPILE_OPTIONS -march=native)
endif()

find_path(BOOST_BLOOM_INCLUDE_DIR boost/bloom/filter.hpp DOC "Optional: headers of Boost 1.89+")
if(BOOST_BLOOM_INCLUDE_DIR)
  target_include_directories(microbench SYSTEM PRIVATE ${BOOST_BLOOM_INCLUDE_DIR})
  target_compile_definitions(microbench PRIVATE HAS_BOOST_BLOOM)
endif()
