; Following the guest from block to block. See hooks_base.ll for the notation.

define internal ptr @slot(ptr %state, i64 %pc) #0 {
  %table = load ptr, ptr %state->table
  %index = and i64 %pc, $SLOT_MASK
  %slot = getelementptr ptr, ptr %table, i64 %index
  ret ptr %slot
}

; Whatever unicorn translates again may have changed, so Python looks at it again too.
define void @on_translation(ptr %uc, ptr %translated, ptr %previous, ptr %state) #0 {
  %pc = load i64, ptr %translated
  %slot = call ptr @slot(ptr %state, i64 %pc)
  store ptr null, ptr %slot
  ret void
}

define void @on_block(ptr %uc, i64 %pc, i32 %narrow, ptr %state) #0 {
  %size = zext i32 %narrow to i64
  tail call void @arrive(ptr %state, i64 %pc, i64 %size)
  ret void
}

define internal void @arrive(ptr %state, i64 %pc, i64 %size) alwaysinline #0 {
  %previous = load ptr, ptr %state->current
  %kind = load i64, ptr %previous->kind
  %simple = icmp eq i64 %kind, 0
  br i1 %simple, label %begin, label %other
other:  ; Plain calls and returns are common enough for short cuts.
  switch i64 %kind, label %leave [
    i64 $CALLS, label %call
    i64 $RETURNS, label %return
  ]
call:
  tail call void @call_and_begin(ptr %state, i64 %pc, i64 %size)
  ret void
return:
  %frame = load ptr, ptr %state->top
  %expected = call i1 @returns_to(ptr %frame, i64 %pc)
  br i1 %expected, label %pop, label %leave
pop:
  %outer = getelementptr i64, ptr %frame, i64 -$FRAME_WORDS
  store ptr %outer, ptr %state->top
  br label %begin
begin:
  tail call void @begin(ptr %state, i64 %pc, i64 %size)
  ret void
leave:
  tail call void @leave_and_begin(ptr %state, i64 %pc, i64 %size)
  ret void
}

define internal void @call_and_begin(ptr %state, i64 %pc, i64 %size) #1 {
  %block = load ptr, ptr %state->current
  %idle = load ptr, ptr %state->idle
  store ptr %idle, ptr %state->current
  %pushed = call i1 @push_call(ptr %state, ptr %block)
  br i1 %pushed, label %begin, label %done
begin:
  tail call void @begin(ptr %state, i64 %pc, i64 %size)
  ret void
done:
  ret void
}

define internal void @begin(ptr %state, i64 %pc, i64 %size) alwaysinline #0 {
  %slot = call ptr @slot(ptr %state, i64 %pc)
  %block = load ptr, ptr %slot
  %empty = icmp eq ptr %block, null
  br i1 %empty, label %ask, label %check
check:
  %known_pc = load i64, ptr %block->pc
  %known_size = load i64, ptr %block->size
  %count = load i64, ptr %block->count
  %fuel = load i64, ptr %state->fuel
  %same_pc = icmp eq i64 %known_pc, %pc
  %same_size = icmp eq i64 %known_size, %size
  %affordable = icmp ule i64 %count, %fuel
  %same = and i1 %same_pc, %same_size
  %ready = and i1 %same, %affordable
  br i1 %ready, label %go, label %ask
go:
  tail call void @run_block(ptr %state, ptr %block)
  ret void
ask:
  tail call void @find_and_run_block(ptr %state, i64 %pc, i64 %size)
  ret void
}

define internal void @find_and_run_block(ptr %state, i64 %pc, i64 %size) #1 {
  %idle = load ptr, ptr %state->idle
  store ptr %idle, ptr %state->current
  %find = load ptr, ptr %state->find_block
  %found = call i1 @ask(ptr %state, ptr %find, i64 %pc, i64 %size)
  br i1 %found, label %go, label %done
go:
  %block = load ptr, ptr %state->answer
  call void @run_block(ptr %state, ptr %block)
  br label %done
done:
  ret void
}

define internal void @run_block(ptr %state, ptr %block) #0 {
  %count = load i64, ptr %block->count
  %fuel = load i64, ptr %state->fuel
  %left = sub i64 %fuel, %count
  store i64 %left, ptr %state->fuel
  store ptr %block, ptr %state->current
  %program = load ptr, ptr %block->on_entry
  %plain = icmp eq ptr %program, null
  br i1 %plain, label %done, label %watched
watched:
  call void @increment(ptr %block->runs)
  %steps = load ptr, ptr %block->steps
  store ptr %steps, ptr %state->step
  tail call i1 @run(ptr %state, ptr %program)
  ret void
done:
  ret void
}

define void @on_code(ptr %uc, i64 %pc, i32 %size, ptr %state) #0 {
  %step = load ptr, ptr %state->step
  %wanted = load i64, ptr %step
  %here = icmp eq i64 %wanted, %pc
  br i1 %here, label %run, label %done
run:
  store ptr %step->2, ptr %state->step
  %program = load ptr, ptr %step->1
  tail call i1 @run(ptr %state, ptr %program)
  ret void
done:
  ret void
}

; Unicorn also reports a block for each turn of a `rep`, and when it starts again a store into
; the running block. Neither is a new instruction.
define internal void @leave_and_begin(ptr %state, i64 %pc, i64 %size) #1 {
  %block = load ptr, ptr %state->current
  %kind = load i64, ptr %block->kind
  %repeats = call i1 @has(i64 %kind, i64 $REPEATS)
  br i1 %repeats, label %maybe_turn, label %no_turn
maybe_turn:
  %last = load i64, ptr %block->last
  %again = icmp eq i64 %last, %pc
  br i1 %again, label %turn, label %no_turn
turn:
  call void @repeat(ptr %state, ptr %block)
  ret void
no_turn:
  %writable = call i1 @has(i64 %kind, i64 $WRITABLE)
  br i1 %writable, label %maybe_store, label %leave
maybe_store:
  %first = load i64, ptr %block->pc
  %length = load i64, ptr %block->size
  %end = add i64 %first, %length
  %new_end = add i64 %pc, %size
  %starts_inside = icmp uge i64 %pc, %first
  %ends_early = icmp ult i64 %new_end, %end
  %inside = and i1 %starts_inside, %ends_early
  br i1 %inside, label %store, label %leave
store:
  %restarted = load ptr, ptr %state->store_restarted
  %asked = call i1 @ask(ptr %state, ptr %restarted, i64 %pc, i64 %size)
  %answer = load i64, ptr %state->answer
  %was_jump = icmp eq i64 %answer, 0
  %carry_on = and i1 %asked, %was_jump
  br i1 %carry_on, label %leave, label %done
leave:
  %left = call i1 @leave(ptr %state, i64 %pc)
  br i1 %left, label %begin, label %done
begin:
  tail call void @begin(ptr %state, i64 %pc, i64 %size)
  ret void
done:
  ret void
}

define internal void @repeat(ptr %state, ptr %block) #1 {
  call void @increment(ptr %state->turns)
  %turns = load i64, ptr %state->turns
  %recently_polled = call i1 @has(i64 %turns, i64 1048575)
  br i1 %recently_polled, label %run, label %poll
poll:
  %function = load ptr, ptr %state->poll
  call i1 @ask(ptr %state, ptr %function, i64 0, i64 0)
  br label %run
run:
  %program = load ptr, ptr %block->on_repeat
  call i1 @run_any(ptr %state, ptr %program)
  ret void
}

define internal i1 @leave(ptr %state, i64 %pc) alwaysinline #0 {
  %block = load ptr, ptr %state->current
  %idle = load ptr, ptr %state->idle
  store ptr %idle, ptr %state->current
  %kind = load i64, ptr %block->kind
  %watched = call i1 @has(i64 %kind, i64 $WATCHED)
  br i1 %watched, label %edge, label %stack
edge:
  %routine = load i64, ptr %block->routine
  store i64 %routine, ptr %state->came_from
  %last = load i64, ptr %block->last
  store i64 %last, ptr %state->left_pc
  %end = load i64, ptr %block->end
  %falls = icmp eq i64 %end, %pc
  %cell = select i1 %falls, ptr %block->fell, ptr %block->jumped
  %hook = select i1 %falls, ptr %block->on_fall, ptr %block->on_jump
  call void @increment(ptr %cell)
  %program = load ptr, ptr %hook
  %ran = call i1 @run_any(ptr %state, ptr %program)
  br i1 %ran, label %stack, label %failed
stack:
  %calls = call i1 @has(i64 %kind, i64 $CALLS)
  br i1 %calls, label %call, label %no_call
call:
  %pushed = call i1 @push_call(ptr %state, ptr %block)
  ret i1 %pushed
no_call:
  %returns = call i1 @has(i64 %kind, i64 $RETURNS)
  br i1 %returns, label %return, label %no_return
return:
  %popped = call i1 @pop_call(ptr %state, i64 %pc)
  ret i1 %popped
no_return:
  %indirect = call i1 @has(i64 %kind, i64 $JUMPS_INDIRECTLY)
  br i1 %indirect, label %maybe_longjmp, label %done
maybe_longjmp:
  %sp = call i64 @stack_pointer(ptr %state)
  %push = load i64, ptr %state->call_push
  %live = add i64 %sp, %push
  %unwound = call i1 @unwind(ptr %state, i64 %live)
  ret i1 %unwound
done:
  ret i1 true
failed:
  ret i1 false
}

; For Python: control went to an instruction that unicorn must not even translate.
define void @enter_block(ptr %state, i64 %pc) #0 {
  call void @arrive(ptr %state, i64 %pc, i64 4)
  ret void
}

; For Python: control went to `pc`, but no block starts there.
define void @leave_block(ptr %state, i64 %pc) #0 {
  call i1 @leave(ptr %state, i64 %pc)
  ret void
}
