; The kernel of row_sum.m4.s for M5, with a select in the place of its second `if`.
.isa apple10

main:
    get.sr r0, sr_grid_x, slot=0
    ld.dev r1, u2..u3, r0, scale=4, wait=0, slot=5
    mov r2, 0                               ; the sum
    cmp flag0, ugt, r1, 0, wait=5
    push flag0, 1                           ; if (count > 0)
    jmp.none summed
    shl r3, r0, 4
    push true, 2
next:
    ld.dev r4, u4..u5, r3, scale=4, slot=5
    iadd r3, r3, 1
    isub r1, r1, 1
    fadd r2, r2, r4.last, wait=5
    cmp flag1, ugt, r1, 0
    while flag1, 2
    jmp.any next
    pop 2
summed:
    pop 1
    fmul r3, r2, 0.5
    sel r2, flt, r2, 0.0, r3.last, r2
    st.dev r2, u0..u1, r0.last, scale=4
    end
