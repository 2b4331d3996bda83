find_package(CLI11 REQUIRED)

add_executable(load_generator load_generator.cpp link.cpp reply_reader.cpp request_writer.cpp)
target_link_libraries(load_generator PRIVATE bloomgauge_base CLI11::CLI11)
