*** Settings ***
Documentation       The firmware against Python. Nothing here depends on where the firmware runs.
Library             drivewatch.hil.keywords.Keywords


*** Test Cases ***
Image has only instructions of its core
    [Documentation]    Read from the ELF, as emulators carry out some that silicon would refuse.
    Image Should Have Only Instructions Of Its Core

Firmware starts and is the one that was built
    Connect To Firmware
    Identity Should Match The Build

Self-test has passed
    [Documentation]    The firmware's own, at start. The vectors follow even so, to show which stage is wrong.
    Self Test Should Have Passed

Damaged frame is refused
    Damaged Frame Should Be Refused

Vector
    [Documentation]    Repeated for each vector, under its name. Samples go straight into memory where they can.
    [Tags]    each-vector
    Run Vector    ${TEST NAME}
    Every Stage Should Equal Python

Vector from an interrupt
    [Documentation]    A timer's interrupt runs a current loop on the FPU and pushes, while the main loop steps.
    [Tags]    each-interrupted-vector
    Run Vector    ${TEST NAME}
    Every Stage Should Equal Python
    Interrupts Should Have Been Counted

Vector over the serial link
    [Tags]    vector
    Run Vector    ${FIRST VECTOR}    over_link=True
    Every Stage Should Equal Python

Flash holds what was built
    [Documentation]    Catches the corrupted weight that no vector happens to depend on.
    Flash Should Be As Built

Stack stays within the reported worst case
    Stack Should Be Within The Worst Case
