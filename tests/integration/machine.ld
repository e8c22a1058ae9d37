ENTRY(machine_reset)
MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 1M
    RAM : ORIGIN = 0x20000000, LENGTH = 2M
}
stored_reference = 0x100000;
stack_end = ORIGIN(RAM) + LENGTH(RAM);

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > FLASH
    .library_code : { *libdrivewatch_*.a:(.text .text.*) } > FLASH
    .text : { *(.text .text.* .rodata .rodata.* .ARM.exidx*) . = ALIGN(16); } > FLASH
    .data : ALIGN(16) { data_start = .; *(.fast.code) *(.fast.const) *(.data .data.*) data_end = .; } > RAM AT > FLASH
    data_load = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* COMMON) bss_end = .; } > RAM
    .fast_state (NOLOAD) : { *(.fast.state) } > RAM
}
