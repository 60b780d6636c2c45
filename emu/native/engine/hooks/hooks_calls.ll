; The shadow call stack. Its outermost frame has the highest caller_sp, and is never closed.

define internal void @push(ptr %state, i64 %sp, i64 %return, i64 %call, i64 %routine, ptr %exit) #0 {
  %top = load ptr, ptr %state->top
  %last = load ptr, ptr %state->last_frame
  %full = icmp eq ptr %top, %last
  br i1 %full, label %done, label %room
room:
  %frame = getelementptr i64, ptr %top, i64 $FRAME_WORDS
  store i64 %sp, ptr %frame->caller_sp
  store i64 %return, ptr %frame->return_pc
  store i64 %call, ptr %frame->call_pc
  store i64 %routine, ptr %frame->open_routine
  store ptr %exit, ptr %frame->on_exit
  store ptr %frame, ptr %state->top
  br label %done
done:
  ret void
}

define internal i1 @close_frame(ptr %state) #0 {
  %frame = load ptr, ptr %state->top
  %program = load ptr, ptr %frame->on_exit
  store ptr null, ptr %frame->on_exit
  %ran = call i1 @run_any(ptr %state, ptr %program)
  %outer = getelementptr i64, ptr %frame, i64 -$FRAME_WORDS
  store ptr %outer, ptr %state->top
  ret i1 %ran
}

; Close the frames whose caller_sp is below `live`.
define internal i1 @unwind(ptr %state, i64 %live) #0 {
  br label %look
look:
  %frame = load ptr, ptr %state->top
  %sp = load i64, ptr %frame->caller_sp
  %dead = icmp ult i64 %sp, %live
  br i1 %dead, label %close, label %done
close:
  %closed = call i1 @close_frame(ptr %state)
  br i1 %closed, label %look, label %done
done:
  %ok = phi i1 [true, %look], [false, %close]
  ret i1 %ok
}

define void @close_frames(ptr %state, i64 %live) #0 {
  call i1 @unwind(ptr %state, i64 %live)
  ret void
}

define internal i1 @push_call(ptr %state, ptr %block) alwaysinline #0 {
  store i64 0, ptr %state->came_from
  %sp = call i64 @stack_pointer(ptr %state)
  %push = load i64, ptr %state->call_push
  %caller_sp = add i64 %sp, %push
  %live = add i64 %caller_sp, 1
  %unwound = call i1 @unwind(ptr %state, i64 %live)
  %return = load i64, ptr %block->end
  %call = load i64, ptr %block->last
  call void @push(ptr %state, i64 %caller_sp, i64 %return, i64 %call, i64 0, ptr null)
  ret i1 %unwound
}

; Frames that are not a call's have a return_pc that no code can be at.
define internal i1 @returns_to(ptr %frame, i64 %pc) #0 {
  %return = load i64, ptr %frame->return_pc
  %expected = icmp eq i64 %return, %pc
  %real = icmp ult i64 %pc, $MAX_ADDRESS
  %matches = and i1 %expected, %real
  ret i1 %matches
}

define internal i1 @pop_call(ptr %state, i64 %pc) #0 {
  %frame = load ptr, ptr %state->top
  %matches = call i1 @returns_to(ptr %frame, i64 %pc)
  br i1 %matches, label %pop, label %search
pop:
  %closed = call i1 @close_frame(ptr %state)
  ret i1 %closed
search:
  %sp = call i64 @stack_pointer(ptr %state)
  %live = add i64 %sp, 1
  %unwound = call i1 @unwind(ptr %state, i64 %live)
  ret i1 %unwound
}

; Control is at a routine's first instruction. One that a jump reached nests in the routine that
; jumped, and both close at the return; a cycle of such jumps closes the earlier round.
define internal i1 @enter(ptr %state, ptr %operation) #1 {
start:
  %routine = load i64, ptr %operation->1
  %itself = load i64, ptr %operation->2
  %came_from = load i64, ptr %state->came_from
  %top = load ptr, ptr %state->top
  %last = load ptr, ptr %state->last_frame
  %loops = icmp eq i64 %came_from, %itself
  %full = icmp eq ptr %top, %last
  %ignored = or i1 %loops, %full
  br i1 %ignored, label %done, label %look
look:
  %frame = phi ptr [%top, %start], [%outer, %next]
  %open = load i64, ptr %frame->open_routine
  %is_call = icmp eq i64 %open, 0
  br i1 %is_call, label %push, label %next
next:
  %outer = getelementptr i64, ptr %frame, i64 -$FRAME_WORDS
  %found = icmp eq i64 %open, %routine
  br i1 %found, label %close, label %look
close:
  %closed = call i1 @close_frame(ptr %state)
  br i1 %closed, label %closed_one, label %failed
closed_one:
  %now = load ptr, ptr %state->top
  %all = icmp eq ptr %now, %outer
  br i1 %all, label %push, label %close
push:
  %call_sp = load i64, ptr %top->caller_sp
  %outermost = icmp eq i64 %call_sp, -1
  %sp = select i1 %outermost, i64 -2, i64 %call_sp
  %exit = load ptr, ptr %operation->4
  call void @push(ptr %state, i64 %sp, i64 -1, i64 0, i64 %routine, ptr %exit)
  %program = load ptr, ptr %operation->3
  %ran = call i1 @run_any(ptr %state, ptr %program)
  ret i1 %ran
done:
  ret i1 true
failed:
  ret i1 false
}
