cmake_minimum_required(VERSION 3.18)
project(earpy C)

option(EARPY_WERROR "Treat compiler warnings as errors" OFF)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_C_FLAGS_RELEASE "-O2")
add_compile_definitions(_GNU_SOURCE=1)
add_compile_options(-Wall -Wextra $<$<BOOL:${EARPY_WERROR}>:-Werror>)

set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/wrappers.c ${generated}/constants.h ${generated}/layout.py
  COMMAND Python::Interpreter ${CMAKE_SOURCE_DIR}/csrc/generate.py ${generated}
  DEPENDS csrc/generate.py csrc/mpi_calls.txt csrc/layout.h)

add_library(earpy MODULE
  csrc/clock.c csrc/launch.c csrc/memory.c csrc/node.c csrc/objects.c csrc/record.c csrc/reports.c csrc/resolve.c
  csrc/scope.c csrc/symbols.c csrc/veil.c ${generated}/wrappers.c ${generated}/constants.h)
target_include_directories(earpy PRIVATE csrc ${generated})
# The wrappers keep the generator's order, and cost no stack canary.
set_source_files_properties(${generated}/wrappers.c PROPERTIES
  COMPILE_OPTIONS "-fno-toplevel-reorder;-fno-stack-protector")
# veil.c runs first, edits a symbol table that lies apart from the code, and expects a GNU hash table.
target_link_options(earpy PRIVATE
  "LINKER:-z,initfirst,-z,separate-code,-z,norelro,-z,lazy,-z,defs,--hash-style=gnu,--as-needed"
  "LINKER:--version-script=${CMAKE_SOURCE_DIR}/csrc/exports.map")

add_library(earpy_host MODULE csrc/host.c csrc/host_threads.c)
target_include_directories(earpy_host PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(earpy_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)

install(TARGETS earpy earpy_host DESTINATION earpy/_native)
install(FILES ${generated}/layout.py DESTINATION earpy/_native)
# `earpy setup` compiles these against the site's own scheduler.
install(DIRECTORY spank flux_jobtap DESTINATION earpy/_native/sources OPTIONAL)
install(DIRECTORY csrc/scheduler DESTINATION earpy/_native/sources/csrc)
