; out[i] = the sum of the count[i] floats from rows[16 * i] on, halved if it is negative.
; Buffers: out in u0..u1, count in u2..u3, rows in u4..u5.
.isa apple9

main:
    get.sr r0, sr_grid_x, slot=0
    ld.dev r1, u2..u3, r0, scale=4, wait=0, slot=5
    mov r2, 0                               ; the sum
    mov r5, 7                               ; nothing reads this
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
    cmp flag0, flt, r2, 0.0
    push flag0, 1                           ; if (sum < 0), with no jump around it
    fmul r2, r2, 0.5
    pop 1
    st.dev r2, u0..u1, r0.last, scale=4
    end
