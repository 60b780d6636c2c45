; The small machine that runs probes; layout.py lists its operations.

define internal i1 @run_any(ptr %state, ptr %program) #0 {
  %none = icmp eq ptr %program, null
  br i1 %none, label %done, label %run
run:
  %ran = call i1 @run(ptr %state, ptr %program)
  ret i1 %ran
done:
  ret i1 true
}

define internal i64 @value(ptr %operand) #0 {
  %cell = load ptr, ptr %operand
  %value = load i64, ptr %cell
  ret i64 %value
}

define internal i1 @run(ptr %state, ptr %program) #1 {
  %cursor = alloca ptr
  store ptr %program, ptr %cursor
  br label %fetch
fetch:
  %operation = load ptr, ptr %cursor
  %code = load i64, ptr %operation
  switch i64 %code, label %arithmetic [
    i64 $end, label %done
    i64 $call, label %call
    i64 $record, label %record
    i64 $register, label %register
    i64 $unless, label %unless
    i64 $enter, label %enter
    i64 $restart, label %restart
  ]
call:
  %arguments = load i64, ptr %operation->2
  %after_call = getelementptr i64, ptr %operation->3, i64 %arguments
  store ptr %after_call, ptr %cursor
  %called = call i1 @call(ptr %state, ptr %operation)
  br i1 %called, label %fetch, label %failed
record:
  %fields = load i64, ptr %operation->4
  %after_record = getelementptr i64, ptr %operation->5, i64 %fields
  store ptr %after_record, ptr %cursor
  %recorded = call i1 @record(ptr %state, ptr %operation)
  br i1 %recorded, label %fetch, label %failed
register:
  store ptr %operation->3, ptr %cursor
  %copy = load ptr, ptr %operation->1
  %number = load i64, ptr %operation->2
  %content = call i64 @register(ptr %state, i64 %number)
  store i64 %content, ptr %copy
  br label %fetch
unless:
  %condition = call i64 @value(ptr %operation->1)
  %distance = load i64, ptr %operation->2
  %skips = icmp eq i64 %condition, 0
  %skipped = select i1 %skips, i64 %distance, i64 0
  %after_unless = getelementptr i8, ptr %operation->3, i64 %skipped
  store ptr %after_unless, ptr %cursor
  br label %fetch
enter:
  store ptr %operation->5, ptr %cursor
  %entered = call i1 @enter(ptr %state, ptr %operation)
  br i1 %entered, label %fetch, label %failed
restart:
  %write = load ptr, ptr %state->uc_reg_write
  %uc = load ptr, ptr %state->uc
  %pc = load i64, ptr %state->pc_register
  %narrow = trunc i64 %pc to i32
  call i32 %write(ptr %uc, i32 %narrow, ptr %operation->1)
  br label %done
arithmetic:
  store ptr %operation->4, ptr %cursor
  %destination = load ptr, ptr %operation->1
  %a = call i64 @value(ptr %operation->2)
  %b = call i64 @value(ptr %operation->3)
  %result = call i64 @compute(ptr %state, i64 %code, i64 %a, i64 %b)
  store i64 %result, ptr %destination
  br label %fetch
done:
  ret i1 true
failed:
  ret i1 false
}

define internal i64 @compute(ptr %state, i64 %code, i64 %a, i64 %b) #0 {
  %places = and i64 %b, 63
  switch i64 %code, label %compare [
    i64 $load, label %load
    i64 $add, label %add
    i64 $sub, label %sub
    i64 $and, label %and
    i64 $or, label %or
    i64 $xor, label %xor
    i64 $shl, label %shl
    i64 $shr, label %shr
  ]
load:
  %loaded = call i64 @load(ptr %state, i64 %a, i64 %b)
  ret i64 %loaded
add:
  %sum = add i64 %a, %b
  ret i64 %sum
sub:
  %difference = sub i64 %a, %b
  ret i64 %difference
and:
  %both = and i64 %a, %b
  ret i64 %both
or:
  %either = or i64 %a, %b
  ret i64 %either
xor:
  %one = xor i64 %a, %b
  ret i64 %one
shl:
  %raised = shl i64 %a, %places
  ret i64 %raised
shr:
  %lowered = lshr i64 %a, %places
  ret i64 %lowered
compare:
  %equal = icmp eq i64 %a, %b
  %unequal = icmp ne i64 %a, %b
  %less = icmp ult i64 %a, %b
  %at_most = icmp ule i64 %a, %b
  %is_eq = icmp eq i64 %code, $eq
  %is_ne = icmp eq i64 %code, $ne
  %is_lt = icmp eq i64 %code, $lt
  %order = select i1 %is_lt, i1 %less, i1 %at_most
  %not_eq = select i1 %is_ne, i1 %unequal, i1 %order
  %truth = select i1 %is_eq, i1 %equal, i1 %not_eq
  %word = zext i1 %truth to i64
  ret i64 %word
}

define internal i1 @call(ptr %state, ptr %operation) #1 {
start:
  %function = load ptr, ptr %operation->1
  %n = load i64, ptr %operation->2
  %objects = alloca ptr, i64 %n
  br label %boxing
boxing:
  %i = phi i64 [0, %start], [%i_next, %boxed]
  %i_next = add i64 %i, 1
  %all_boxed = icmp eq i64 %i, %n
  br i1 %all_boxed, label %call, label %box
box:
  %operand = getelementptr i64, ptr %operation->3, i64 %i
  %tagged = load i64, ptr %operand
  %is_object = trunc i64 %tagged to i1
  br i1 %is_object, label %object, label %number
object:
  %untagged = sub i64 %tagged, 1
  %constant = inttoptr i64 %untagged to ptr
  br label %boxed
number:
  %value = call i64 @value(ptr %operand)
  %make = load ptr, ptr %state->PyLong_FromUnsignedLongLong
  %made = call ptr %make(i64 %value)
  br label %boxed
boxed:
  %argument = phi ptr [%constant, %object], [%made, %number]
  %place = getelementptr ptr, ptr %objects, i64 %i
  store ptr %argument, ptr %place
  br label %boxing
call:
  %ok = call i1 @call_python(ptr %state, ptr %function, ptr %objects, i64 %n)
  br label %releasing
releasing:
  %j = phi i64 [0, %call], [%j_next, %look], [%j_next, %release]
  %j_next = add i64 %j, 1
  %all_released = icmp eq i64 %j, %n
  br i1 %all_released, label %done, label %look
look:
  %same_operand = getelementptr i64, ptr %operation->3, i64 %j
  %same_tagged = load i64, ptr %same_operand
  %borrowed = trunc i64 %same_tagged to i1
  br i1 %borrowed, label %releasing, label %release
release:
  %same_place = getelementptr ptr, ptr %objects, i64 %j
  %owned = load ptr, ptr %same_place
  %decref = load ptr, ptr %state->Py_DecRef
  call void %decref(ptr %owned)
  br label %releasing
done:
  ret i1 %ok
}

; The buffer's first word is the number of words in use, and the rows follow.
define internal i1 @record(ptr %state, ptr %operation) #0 {
start:
  %words = load ptr, ptr %operation->1
  %n = load i64, ptr %operation->4
  %used = load i64, ptr %words
  %row = getelementptr i64, ptr %words->1, i64 %used
  br label %copy
copy:
  %i = phi i64 [0, %start], [%next, %copy]
  %operand = getelementptr i64, ptr %operation->5, i64 %i
  %value = call i64 @value(ptr %operand)
  %field = getelementptr i64, ptr %row, i64 %i
  store i64 %value, ptr %field
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %copy, label %copied
copied:
  %now_used = add i64 %used, %n
  store i64 %now_used, ptr %words
  %limit = load i64, ptr %operation->2
  %full = icmp uge i64 %now_used, %limit
  br i1 %full, label %drain, label %done
drain:
  %function = load ptr, ptr %operation->3
  %drained = call i1 @call_python(ptr %state, ptr %function, ptr null, i64 0)
  ret i1 %drained
done:
  ret i1 true
}
