; c = a @ b, in floats, with a thread for each element of c: the grid is its columns by its rows.
; Buffers 0, 1 and 2 are a, b and c. u6 is the columns of a, and u7 those of b.
; The same text assembles for apple10.
.isa apple9
    get.sr r0, sr_grid_x, slot=0
    get.sr r1, sr_grid_y, slot=0
    imul r2, r1, u6, wait=0           ; walks along a row of a
    iadd r3, r2, u6
    mov r4, r0                        ; walks down a column of b
    mov r5, 0
    push true, 2
term:
    ld.dev r6, u0..u1, r2, scale=4, slot=1
    ld.dev r7, u2..u3, r4, scale=4, slot=1
    iadd r2, r2, 1
    iadd r4, r4, u7
    ffma r5, r6, r7, r5, wait=1
    cmp flag0, ult, r2, r3
    while flag0, 2
    jmp.any term
    pop 2
    imad r0, r1, u7, r0
    st.dev r5, u4..u5, r0, scale=4
    end
