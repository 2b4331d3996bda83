find_package(GTest REQUIRED)
include(GoogleTest)

# One program for all, since linking is slow. e2e/ is pytest's, and runs the real binary.
file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
add_executable(bloomgauge_tests support.cpp ${sources})
compile_by_folder(bloomgauge_tests ${sources})
target_include_directories(bloomgauge_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(bloomgauge_tests PRIVATE TESTS_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(bloomgauge_tests PRIVATE bloomgauge_cli GTest::gtest_main)
gtest_discover_tests(bloomgauge_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# The end-to-end tests load this into the server. It is built plainly, with no sanitizer.
add_library(stall_disk MODULE e2e/stall_disk.cpp)
set_target_properties(stall_disk PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS ""
                      CXX_COMPILER_LAUNCHER "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(bloomgauge_tests stall_disk)

# Only the asan preset can link these. They are listed in the others for clang-tidy.
add_subdirectory(fuzz EXCLUDE_FROM_ALL)
