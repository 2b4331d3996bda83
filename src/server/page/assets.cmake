# Defines each named file of assets/ as the string that assets.h declares for it. The source is written
# at configure time, which a change to any of the files sets off again.
function(embed_assets target)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/assets/ OUTPUT_VARIABLE paths)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  set(source "#include \"server/page/assets.h\"\n")
  foreach(path IN LISTS paths)
    cmake_path(GET path FILENAME name)
    string(MAKE_C_IDENTIFIER ${name} name)
    file(READ ${path} contents)
    string(REPLACE "{{version}}" ${PROJECT_VERSION} contents "${contents}")
    string(APPEND source
           "const std::string_view bloomgauge::assets::${name} = R\"asset(${contents})asset\";\n")
  endforeach()
  file(CONFIGURE OUTPUT assets.cpp CONTENT "@source@" @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)
endfunction()
