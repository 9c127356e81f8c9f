cmake_minimum_required(VERSION 3.20)

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CPU_FLAGS "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard") # `sdk boards NAME` prints them for any chip
set(CMAKE_C_FLAGS_INIT "${CPU_FLAGS} -O2 -g -Wall -Wextra -Werror")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(reader C)

# These two lines make it an image for the stand-in. One for the part has the part's MEMORY and UART instead.
set(STAND_IN "${CMAKE_CURRENT_SOURCE_DIR}/digits/stand_in")
add_compile_options("-include${STAND_IN}/sdk_stand_in.h")

add_subdirectory(digits) # written by `sdk export`

add_executable(reader main.c start_up.c "${STAND_IN}/sdk_stand_in_uart.c")
set_target_properties(reader PROPERTIES SUFFIX .elf)
target_link_libraries(reader PRIVATE digits)
target_link_directories(reader PRIVATE . digits "${STAND_IN}") # where the linker finds the scripts
target_link_options(reader PRIVATE -nostartfiles -Treader.ld -Wl,--gc-sections,--nmagic)
