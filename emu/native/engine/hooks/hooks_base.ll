; Native code's ways to Python, to registers and to guest memory.
;
; layout.py describes the data. hooks.py expands two things before LLVM sees these files:
; `%block->pc` is the address of a field, and `$NAME` is a constant. The code must need no
; relocation, so it has no globals and reaches other functions through the state.

attributes #0 = { nounwind "no-jump-tables"="true" "no-builtins" }
attributes #1 = { nounwind noinline "no-jump-tables"="true" "no-builtins" }

; ---- Python ----

; False if the function raised. The exception stays pending, and comes out of uc_emu_start.
define internal i1 @call_python(ptr %state, ptr %function, ptr %arguments, i64 %n) #0 {
  %halted = load i64, ptr %state->halted
  %running = icmp eq i64 %halted, 0
  br i1 %running, label %call, label %failed
call:
  %vectorcall = load ptr, ptr %state->PyObject_Vectorcall
  %result = call ptr %vectorcall(ptr %function, ptr %arguments, i64 %n, ptr null)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %failed, label %returned
returned:
  %release = load ptr, ptr %state->Py_DecRef
  call void %release(ptr %result)
  ret i1 true
failed:
  store i64 1, ptr %state->halted
  %stop = load ptr, ptr %state->uc_emu_stop
  %uc = load ptr, ptr %state->uc
  call i32 %stop(ptr %uc)
  ret i1 false
}

define internal i1 @ask(ptr %state, ptr %function, i64 %first, i64 %second) #1 {
  store i64 %first, ptr %state->argument
  store i64 %second, ptr %state->second_argument
  store i64 0, ptr %state->answer
  %ok = call i1 @call_python(ptr %state, ptr %function, ptr null, i64 0)
  ret i1 %ok
}

; A closure is the state and a Python function.
define internal i32 @ask_closure(ptr %closure, i32 %argument) #0 {
  %state = load ptr, ptr %closure
  %function = load ptr, ptr %closure->1
  %wide = zext i32 %argument to i64
  call i1 @ask(ptr %state, ptr %function, i64 %wide, i64 0)
  %answer = load i64, ptr %state->answer
  %narrow = trunc i64 %answer to i32
  ret i32 %narrow
}

define i32 @on_instruction(ptr %uc, ptr %closure) #0 {
  %handled = call i32 @ask_closure(ptr %closure, i32 0)
  ret i32 %handled
}

define void @on_interrupt(ptr %uc, i32 %number, ptr %closure) #0 {
  call i32 @ask_closure(ptr %closure, i32 %number)
  ret void
}

; AArch64's `mrs`. Python answers for the timers alone, which have CRn 14.
define i32 @on_system_register(ptr %uc, i32 %destination, ptr %register, ptr %closure) #0 {
  %crn = load i32, ptr %register
  %is_timer = icmp eq i32 %crn, 14
  br i1 %is_timer, label %timer, label %other
timer:
  %op2_at = getelementptr i32, ptr %register, i64 4
  %op2 = load i32, ptr %op2_at
  %is_frequency = icmp eq i32 %op2, 0
  br i1 %is_frequency, label %other, label %ask
ask:
  %handled = call i32 @ask_closure(ptr %closure, i32 %destination)
  ret i32 %handled
other:
  ret i32 0
}

; ---- Registers and memory ----

define internal i64 @register(ptr %state, i64 %number) #0 {
  %value = alloca [8 x i64]
  store i64 0, ptr %value
  %read = load ptr, ptr %state->uc_reg_read
  %uc = load ptr, ptr %state->uc
  %narrow = trunc i64 %number to i32
  call i32 %read(ptr %uc, i32 %narrow, ptr %value)
  %low = load i64, ptr %value
  ret i64 %low
}

define internal i64 @stack_pointer(ptr %state) #0 {
  %number = load i64, ptr %state->sp_register
  %sp = call i64 @register(ptr %state, i64 %number)
  ret i64 %sp
}

; The low `bits` of the word at a guest address. Unmapped memory holds zeros.
define internal i64 @load(ptr %state, i64 %address, i64 %bits) #0 {
  %inside = icmp ult i64 %address, $MAX_ADDRESS
  %safe = select i1 %inside, i64 %address, i64 0
  %memory = load ptr, ptr %state->memory
  %host = getelementptr i8, ptr %memory, i64 %safe
  %word = load i64, ptr %host, align 1
  %unwanted = sub i64 64, %bits
  %mask = lshr i64 -1, %unwanted
  %value = and i64 %word, %mask
  ret i64 %value
}

; A page becomes executable when code is first fetched from it, if Python then vets it.
define zeroext i1 @on_tlb_fill(ptr %uc, i64 %page, i32 %access, ptr %entry, ptr %state) #0 {
  %fetches = icmp eq i32 %access, $FETCHING
  %inside = icmp ult i64 %page, $MAX_ADDRESS
  br i1 %inside, label %look, label %refuse
look:
  %pages = load ptr, ptr %state->pages
  %number = lshr i64 %page, $PAGE_BITS
  %at = getelementptr i8, ptr %pages, i64 %number
  %old = load i8, ptr %at
  %mask = or i8 $EXECUTE, $VETTED
  %standing = and i8 %old, %mask
  %unvetted = icmp eq i8 %standing, $EXECUTE
  %first_fetch = and i1 %unvetted, %fetches
  br i1 %first_fetch, label %vet, label %decide
vet:
  %function = load ptr, ptr %state->vet_page
  call i1 @ask(ptr %state, ptr %function, i64 %page, i64 0)
  br label %decide
decide:
  %byte = load i8, ptr %at
  %bits = zext i8 %byte to i64
  %vetted = call i1 @has(i64 %bits, i64 $VETTED)
  %granted = select i1 %vetted, i64 7, i64 3
  %permissions = and i64 %bits, %granted
  %kind = sub i32 %access, $READING
  %place = zext i32 %kind to i64
  %needed = shl i64 1, %place
  %allowed = call i1 @has(i64 %permissions, i64 %needed)
  br i1 %allowed, label %grant, label %refuse
grant:
  %narrow = trunc i64 %permissions to i32
  store i64 %page, ptr %entry
  store i32 %narrow, ptr %entry->1
  ret i1 true
refuse:
  ; Unicorn fetches again as it tidies up after a fault, so the first refusal is the one to keep.
  %earlier = load i64, ptr %state->refused_access
  %first = icmp eq i64 %earlier, 0
  br i1 %first, label %note, label %done
note:
  %wide = zext i32 %access to i64
  store i64 %page, ptr %state->refused_page
  store i64 %wide, ptr %state->refused_access
  br label %done
done:
  ret i1 false
}

define internal void @increment(ptr %cell) #0 {
  %old = load i64, ptr %cell
  %new = add i64 %old, 1
  store i64 %new, ptr %cell
  ret void
}

define internal i1 @has(i64 %kind, i64 %bits) #0 {
  %common = and i64 %kind, %bits
  %any = icmp ne i64 %common, 0
  ret i1 %any
}
