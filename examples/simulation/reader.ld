INCLUDE memory.ld

/* mram, dtcm and sram0 are the Alif E7's memories. For another chip, take the names from its memory.ld.
 * An NPU must be able to reach FLASH and ARENA_RAM. */
REGION_ALIAS("FLASH", mram);
REGION_ALIAS("DATA_RAM", dtcm);
REGION_ALIAS("ARENA_RAM", sram0);

/* digits.ld places the model by these names. */
REGION_ALIAS("SDK_CODE", FLASH);
REGION_ALIAS("SDK_CONSTANTS", FLASH);
REGION_ALIAS("SDK_HOT_CONSTANTS", FLASH);
REGION_ALIAS("SDK_POOLS", ARENA_RAM);
ENTRY(reset)

SECTIONS
{
    .vectors : { KEEP(*(.vectors)) } > FLASH
    INCLUDE digits.ld
    .text : { *(.text .text.* .rodata .rodata.*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { data_start = .; *(.data .data.*) data_end = .; } > DATA_RAM AT > FLASH
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* COMMON) bss_end = .; } > DATA_RAM AT > DATA_RAM
    data_load = LOADADDR(.data);
    stack_top = ORIGIN(DATA_RAM) + LENGTH(DATA_RAM);
}
