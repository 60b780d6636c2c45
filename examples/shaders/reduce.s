; sums[g] = the sum of threadgroup g's floats, by halving in threadgroup memory.
; Buffer 0 is the floats and buffer 1 the sums. u4l is the base of threadgroup memory.
; A threadgroup's size must be a power of two. The same text assembles for apple10.
.isa apple9
    get.sr r0, sr_grid_x, slot=0
    get.sr r4l, sr_local_x, slot=0
    get.sr r5l, sr_group_size_x, slot=0
    ld.dev r1, u0..u1, r0, scale=4, slot=1, wait=0
    st.tg r1, u4l, r4l, scale=4, wait=1
    push true, 2
halve:
    barrier
    shr r5l, r5l, 1                   ; the threads that still add
    cmp flag0, ult, r4l, r5l
    push flag0, 1
    iadd r6l, r4l, r5l
    ld.tg r2, u4l, r6l, scale=4, slot=1
    fadd r1, r1, r2, wait=1
    st.tg r1, u4l, r4l, scale=4
    pop 1
    cmp flag0, ugt, r5l, 1
    while flag0, 2
    jmp.any halve
    pop 2
    cmp flag0, ult, r4l, 1
    push flag0, 1
    get.sr r0, sr_group_x, slot=0
    st.dev r1, u2..u3, r0, scale=4, wait=0
    pop 1
    end
