cmake_minimum_required(VERSION 3.16)
project(convolt VERSION 0.1.0 LANGUAGES C)

include(GNUInstallDirs)
find_package(Threads REQUIRED)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.c)
add_library(convolt SHARED ${sources})
set_target_properties(convolt PROPERTIES C_STANDARD 11 SOVERSION 1 PUBLIC_HEADER include/convolt.h)
target_include_directories(convolt PUBLIC include)
target_compile_options(convolt PRIVATE -Wall -Wextra -Wshadow -fno-semantic-interposition)
target_link_options(convolt PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map" LINKER:--no-undefined)
target_link_libraries(convolt PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Paths relative to the file itself stay right under `cmake --install --prefix`.
file(RELATIVE_PATH headers_from_libraries "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(convolt.pc.in convolt.pc @ONLY)
install(TARGETS convolt)
install(FILES "${PROJECT_BINARY_DIR}/convolt.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
