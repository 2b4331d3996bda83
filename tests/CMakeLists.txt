find_package(GTest REQUIRED)
include(GoogleTest)

# One program for all, since linking is slow. e2e/ is pytest's, and runs the real binary.
file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
add_executable(bloomgauge_tests support.cpp ${sources})
target_include_directories(bloomgauge_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
set_source_files_properties(storage/samples_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TESTS_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(bloomgauge_tests PRIVATE bloomgauge_cli GTest::gtest_main)
gtest_discover_tests(bloomgauge_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# Only the asan preset can link these. They are listed in the others for clang-tidy.
add_subdirectory(fuzz EXCLUDE_FROM_ALL)
