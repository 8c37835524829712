; What kernels are run by, and call. In each function, runtime.py defines %arena.NAME as the address of that field of
; the arena and %the.NAME as its value on entry, and it fills in the constants. A kernel passes the arena, then i64s.

; Runs the workgroups with the ordinals from %first up to %past, unless something sets the stop field.
define void @run(ptr %arena, i64 %first, i64 %past) nounwind {
start:
  %reversed = icmp ne i64 %the.reversed, 0
  %fills = getelementptr i8, ptr %arena, i64 %the.fills_at
  br label %workgroup
workgroup:
  %ordinal = phi i64 [%first, %start], [%next, %ended]
  %next = add i64 %ordinal, 1
  %backwards = sub i64 %the.last_ordinal, %ordinal
  %index = select i1 %reversed, i64 %backwards, i64 %ordinal
  %x = urem i64 %index, %the.groups_x
  %row = udiv i64 %index, %the.groups_x
  %y = urem i64 %row, %the.groups_y
  %z = udiv i64 %row, %the.groups_y
  store i64 %ordinal, ptr %arena.ordinal
  store i64 %x, ptr %arena.group_x
  store i64 %y, ptr %arena.group_y
  store i64 %z, ptr %arena.group_z
  %clock = shl i64 %next, %the.ordinal_shift
  store i64 %clock, ptr %arena.clock
  store i64 %clock, ptr %arena.born
  store i64 %clock, ptr %arena.floor_buffer
  store i64 %clock, ptr %arena.horizon_buffer
  store i64 %clock, ptr %arena.horizon_shared
  %period = load i64, ptr %arena.period
  %new_period = add i64 %period, 1
  store i64 %new_period, ptr %arena.period
  br label %fill
fill:
  %number = phi i64 [0, %workgroup], [%next_number, %fill]
  %next_number = add i64 %number, 1
  %to_offset = getelementptr [3 x i64], ptr %fills, i64 %number, i64 0
  %to_size = getelementptr [3 x i64], ptr %fills, i64 %number, i64 1
  %to_byte = getelementptr [3 x i64], ptr %fills, i64 %number, i64 2
  %offset = load i64, ptr %to_offset
  %size = load i64, ptr %to_size
  %wide_byte = load i64, ptr %to_byte
  %byte = trunc i64 %wide_byte to i8
  %area = getelementptr i8, ptr %arena, i64 %offset
  call void @llvm.memset.p0.i64(ptr %area, i8 %byte, i64 %size, i1 0)
  %more_fills = icmp ult i64 %next_number, %the.fill_count
  br i1 %more_fills, label %fill, label %meter
meter:
  %work = load i64, ptr %arena.work
  %worked = add i64 %work, %the.workgroup_work
  store i64 %worked, ptr %arena.work
  %limit = load volatile i64, ptr %arena.limit
  %spent = icmp sgt i64 %worked, %limit
  br i1 %spent, label %give_up, label %go
give_up:
  store i64 $WORK_LIMIT, ptr %arena.stop
  ret void
go:
  %finished = call i1 @schedule(ptr %arena)
  br i1 %finished, label %ended, label %end
ended:
  %more = icmp ult i64 %next, %past
  br i1 %more, label %workgroup, label %end
end:
  ret void
}

; Runs one workgroup. Each step resumes the vectors at the earliest wait, so that invocations which have parted meet
; again as soon as they can.
define i1 @schedule(ptr %arena) nounwind {
start:
  %states = getelementptr i8, ptr %arena, i64 %the.states_at
  %waits = getelementptr i8, ptr %arena, i64 %the.waits_at
  %kernel = inttoptr i64 %the.kernel to ptr
  br label %step
step:
  %wait = phi i64 [0, %start], [%earliest_wait, %release]
  br label %vector
vector:
  %number = phi i64 [0, %step], [%next, %tally]
  %least_so_far = phi i64 [-1, %step], [%least, %tally]
  %bits_so_far = phi i64 [0, %step], [%bits, %tally]
  %slot = getelementptr i64, ptr %states, i64 %number
  %before = load i64, ptr %slot
  %waits_at = lshr i64 %before, 32
  %due = icmp eq i64 %waits_at, %wait
  br i1 %due, label %resume, label %tally
resume:
  %after = call i64 %kernel(ptr %arena, i64 %number, i64 %wait)
  store i64 %after, ptr %slot
  %stopped = icmp eq i64 %after, -1
  br i1 %stopped, label %stop, label %tally
tally:
  %state = phi i64 [%before, %vector], [%after, %resume]
  %lower = icmp ult i64 %state, %least_so_far
  %least = select i1 %lower, i64 %state, i64 %least_so_far
  %bits = or i64 %bits_so_far, %state
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, %the.vectors
  br i1 %more, label %vector, label %choose
choose:
  %earliest_wait = lshr i64 %least, 32
  %finished = icmp eq i64 %earliest_wait, $FINISHED
  br i1 %finished, label %end, label %meet
meet:
  %entry = getelementptr i64, ptr %waits, i64 %earliest_wait
  %barrier = load i64, ptr %entry
  %site = lshr i64 %barrier, 2
  %all_here = shl i64 %earliest_wait, 32
  %some_missing = icmp ne i64 %bits, %all_here
  %is_checked = icmp ne i64 %site, 0
  %diverged = and i1 %some_missing, %is_checked
  br i1 %diverged, label %find_missing, label %release
find_missing:
  %suspect = phi i64 [0, %meet], [%next_suspect, %find_missing]
  %next_suspect = add i64 %suspect, 1
  %suspect_slot = getelementptr i64, ptr %states, i64 %suspect
  %suspect_state = load i64, ptr %suspect_slot
  %present = icmp eq i64 %suspect_state, %all_here
  br i1 %present, label %find_missing, label %missing
missing:
  call void @report(ptr %arena, i64 %site, i64 0, i64 0, i64 %suspect, i64 %suspect_state, i64 %earliest_wait)
  br label %release
release:
  %steps = load i64, ptr %arena.step
  %stepped = add i64 %steps, 1
  store i64 %stepped, ptr %arena.step
  %then = load i64, ptr %arena.clock
  %clock = add i64 %then, %the.tick
  store i64 %clock, ptr %arena.clock
  %shared_bit = and i64 %barrier, 1
  %period = load i64, ptr %arena.period
  %new_period = add i64 %period, %shared_bit
  store i64 %new_period, ptr %arena.period
  %orders_shared = icmp ne i64 %shared_bit, 0
  %shared = select i1 %orders_shared, ptr %arena.horizon_shared, ptr %arena.unused
  store i64 %clock, ptr %shared
  %buffer_bit = and i64 %barrier, 2
  %orders_buffers = icmp ne i64 %buffer_bit, 0
  %buffer = select i1 %orders_buffers, ptr %arena.horizon_buffer, ptr %arena.unused
  store i64 %clock, ptr %buffer
  %born = load i64, ptr %arena.born
  %age = sub i64 %clock, %born
  %carried = lshr i64 %age, %the.ordinal_shift
  %has_room = icmp eq i64 %carried, 0
  br i1 %has_room, label %step, label %overflow
overflow:
  store i64 $CLOCK_OVERFLOW, ptr %arena.stop
  br label %stop
stop:
  ret i1 0
end:
  ret i1 1
}

; Counts an event in a hash table, and keeps the details of its first time.
define void @report(ptr %arena, i64 %site, i64 %other, i64 %invocation, i64 %a, i64 %b, i64 %c) noinline nounwind {
start:
  %upper = shl i64 %site, 32
  %key = or i64 %upper, %other
  %mixed = mul i64 %key, -7046029254386353131
  %hash = lshr i64 %mixed, 40
  %records = getelementptr i8, ptr %arena, i64 %the.records_at
  br label %probe
probe:
  %attempt = phi i64 [%hash, %start], [%next, %differs]
  %next = add i64 %attempt, 1
  %index = and i64 %attempt, %the.last_record
  %record = getelementptr [8 x i64], ptr %records, i64 %index
  %found = load i64, ptr %record
  %matches = icmp eq i64 %found, %key
  br i1 %matches, label %count, label %differs
differs:
  %vacant = icmp eq i64 %found, 0
  br i1 %vacant, label %new, label %probe
new:
  %order = load i64, ptr %arena.records_used
  %full = icmp uge i64 %order, %the.most_records
  br i1 %full, label %end, label %fill
fill:
  %used = add i64 %order, 1
  store i64 %used, ptr %arena.records_used
  %ordinal = load i64, ptr %arena.ordinal
  store i64 %key, ptr %record
  %to_ordinal = getelementptr i64, ptr %record, i64 2
  store i64 %ordinal, ptr %to_ordinal
  %to_order = getelementptr i64, ptr %record, i64 3
  store i64 %order, ptr %to_order
  %to_invocation = getelementptr i64, ptr %record, i64 4
  store i64 %invocation, ptr %to_invocation
  %to_a = getelementptr i64, ptr %record, i64 5
  store i64 %a, ptr %to_a
  %to_b = getelementptr i64, ptr %record, i64 6
  store i64 %b, ptr %to_b
  %to_c = getelementptr i64, ptr %record, i64 7
  store i64 %c, ptr %to_c
  br label %count
count:
  %to_count = getelementptr i64, ptr %record, i64 1
  %times = load i64, ptr %to_count
  %once_more = add i64 %times, 1
  store i64 %once_more, ptr %to_count
  br label %end
end:
  ret void
}

define void @report_taint(ptr %arena, i64 %site, i64 %invocation, i64 %taint) nounwind {
start:
  %origin = lshr i64 %taint, $SITE_SHIFT
  call void @report(ptr %arena, i64 %site, i64 %origin, i64 %invocation, i64 %taint, i64 0, i64 0)
  ret void
}

; The traits of the access that a stamp or a tag is of.
define i64 @traits(ptr %arena, i64 %stamp) alwaysinline nounwind {
start:
  %shifted = lshr i64 %stamp, $FLAG_BITS
  %site = and i64 %shifted, %the.site_mask
  %table = getelementptr i8, ptr %arena, i64 %the.traits_at
  %entry = getelementptr i64, ptr %table, i64 %site
  %traits = load i64, ptr %entry
  ret i64 %traits
}

; How far apart this invocation and that of an earlier stamp are: 0 if they are one, and all ones between workgroups.
define i64 @apart(ptr %arena, i64 %earlier, i64 %invocation) alwaysinline nounwind {
start:
  %born = load i64, ptr %arena.born
  %same_workgroup = icmp uge i64 %earlier, %born
  %shifted = lshr i64 %earlier, %the.invocation_shift
  %other = and i64 %shifted, %the.invocation_mask
  %apart = xor i64 %other, %invocation
  %result = select i1 %same_workgroup, i64 %apart, i64 -1
  ret i64 %result
}

; Whether an earlier access is known to happen before this one. %kind is 0 for shared memory and 1 for a buffer.
define i1 @ordered(ptr %arena, i64 %earlier, i64 %tag, i64 %kind, i64 %invocation) alwaysinline nounwind {
start:
  %is_plain = icmp eq i64 %the.all_traits, 0
  br i1 %is_plain, label %by_barriers, label %by_traits
by_traits:
  %theirs_all = call i64 @traits(ptr %arena, i64 %earlier)
  %mine_all = call i64 @traits(ptr %arena, i64 %tag)
  %not_released = and i64 %theirs_all, $NOT_RELEASED
  %not_acquired = and i64 %mine_all, $NOT_ACQUIRED
  %either = or i64 %not_released, %not_acquired
  %is_private = icmp ne i64 %either, 0
  %distance = call i64 @apart(ptr %arena, i64 %earlier, i64 %invocation)
  %is_near = icmp ne i64 %distance, -1
  %in_buffer = trunc i64 %kind to i1
  %is_some = icmp ne i64 %earlier, 0
  %outlives = and i1 %in_buffer, %is_some
  %is_there = or i1 %is_near, %outlives
  %is_strict = and i1 %is_private, %is_there
  br i1 %is_strict, label %only_own, label %by_barriers
only_own:
  %is_mine = icmp eq i64 %distance, 0
  ret i1 %is_mine
by_barriers:
  %is_buffer = trunc i64 %kind to i1
  %to_horizon = select i1 %is_buffer, ptr %arena.horizon_buffer, ptr %arena.horizon_shared
  %to_floor = select i1 %is_buffer, ptr %arena.floor_buffer, ptr %arena.floor_shared
  %horizon = load i64, ptr %to_horizon
  %floor = load i64, ptr %to_floor
  %span = sub i64 %horizon, %floor
  %height = sub i64 %earlier, %floor
  %before_barrier = icmp ult i64 %height, %span
  %is_none = icmp eq i64 %earlier, 0
  %settled = or i1 %before_barrier, %is_none
  br i1 %settled, label %yes, label %recent
recent:
  %born = load i64, ptr %arena.born
  %same_workgroup = icmp uge i64 %earlier, %born
  %shifted = lshr i64 %earlier, %the.invocation_shift
  %other = and i64 %shifted, %the.invocation_mask
  %apart = xor i64 %other, %invocation
  %same_subgroup = icmp ult i64 %apart, %the.subgroup_size
  %near = and i1 %same_workgroup, %same_subgroup
  br i1 %near, label %neighbours, label %no
neighbours:
  %synced = getelementptr i8, ptr %arena, i64 %the.synced_at
  %to_mine = getelementptr [2 x i64], ptr %synced, i64 %invocation, i64 %kind
  %to_theirs = getelementptr [2 x i64], ptr %synced, i64 %other, i64 %kind
  %mine = load i64, ptr %to_mine
  %theirs = load i64, ptr %to_theirs
  %i_met = icmp ult i64 %earlier, %mine
  %they_met = icmp ult i64 %earlier, %theirs
  %met = and i1 %i_met, %they_met
  %is_own = icmp eq i64 %apart, 0
  %result = or i1 %is_own, %met
  ret i1 %result
yes:
  ret i1 1
no:
  ret i1 0
}

; Reports two accesses that nothing orders, if one writes and they aren't both atomic in each other's scope.
; Gives whether that was a note.
define i1 @conflict(ptr %arena, i64 %earlier, i64 %tag, i64 %invocation, i64 %index, i1 %harmless, i64 %value) nounwind {
start:
  %either = or i64 %earlier, %tag
  %one_writes = trunc i64 %either to i1
  %both = and i64 %earlier, %tag
  %both_atomic = and i64 %both, 2
  %one_plain = icmp eq i64 %both_atomic, 0
  br i1 %one_writes, label %written, label %end
written:
  br i1 %one_plain, label %race, label %atomics
atomics:
  %theirs = call i64 @traits(ptr %arena, i64 %earlier)
  %mine = call i64 @traits(ptr %arena, i64 %tag)
  %scopes = or i64 %theirs, %mine
  %distance = call i64 @apart(ptr %arena, i64 %earlier, i64 %invocation)
  %other_workgroup = icmp eq i64 %distance, -1
  %other_subgroup = icmp uge i64 %distance, %the.subgroup_size
  %past_workgroup = select i1 %other_workgroup, i64 $WORKGROUP_SCOPE, i64 0
  %past_subgroup = select i1 %other_subgroup, i64 $SUBGROUP_SCOPE, i64 0
  %past = or i64 %past_workgroup, %past_subgroup
  %exceeded = and i64 %past, %scopes
  %out_of_scope = icmp ne i64 %exceeded, 0
  br i1 %out_of_scope, label %race, label %end
race:
  %site = lshr i64 %tag, $FLAG_BITS
  %shifted = lshr i64 %earlier, $FLAG_BITS
  %other_site = and i64 %shifted, %the.site_mask
  %note = select i1 %harmless, i64 $NOTE, i64 0
  %other = or i64 %other_site, %note
  call void @report(ptr %arena, i64 %site, i64 %other, i64 %invocation, i64 %index, i64 %earlier, i64 %value)
  ret i1 %harmless
end:
  ret i1 0
}

; Checks an access against a cell's stamps, and leaves its own. The first stamp is the last plain write. If %plane is
; not 0, it is the distance to two more, for reads and atomics: the first that is still unordered, and the latest.
define void @check_access(ptr %arena, i64 %cells, i64 %stride, i64 %plane, i64 %tag, i64 %invocation, i64 %index, i1 %unchanged, i64 %value) alwaysinline nounwind {
start:
  %offset = mul i64 %index, %stride
  %address = add i64 %cells, %offset
  %cell = inttoptr i64 %address to ptr
  %clock = load i64, ptr %arena.clock
  %who = shl i64 %invocation, %the.invocation_shift
  %when = or i64 %clock, %who
  %stamp = or i64 %when, %tag
  %upper_flags = lshr i64 %tag, 3
  %kind = and i64 %upper_flags, 1
  %flags = and i64 %tag, 3
  %is_plain_write = icmp eq i64 %flags, 1
  %write = load i64, ptr %cell
  %after_write = call i1 @ordered(ptr %arena, i64 %write, i64 %tag, i64 %kind, i64 %invocation)
  br i1 %after_write, label %checked_write, label %against_write
against_write:
  %agreed_bit = and i64 %write, 4
  %writers_agreed = icmp ne i64 %agreed_bit, 0
  %writes = trunc i64 %tag to i1
  %harmless = select i1 %writes, i1 %unchanged, i1 %writers_agreed
  %noted = call i1 @conflict(ptr %arena, i64 %write, i64 %tag, i64 %invocation, i64 %index, i1 %harmless, i64 %value)
  br label %checked_write
checked_write:
  %agrees = phi i1 [0, %start], [%noted, %against_write]
  %has_readers = icmp ne i64 %plane, 0
  br i1 %has_readers, label %readers, label %leave_write
readers:
  %first_cell = getelementptr i8, ptr %cell, i64 %plane
  %latest_cell = getelementptr i8, ptr %first_cell, i64 %plane
  %first = load i64, ptr %first_cell
  %latest = load i64, ptr %latest_cell
  %after_first = call i1 @ordered(ptr %arena, i64 %first, i64 %tag, i64 %kind, i64 %invocation)
  br i1 %after_first, label %checked_first, label %against_first
against_first:
  call i1 @conflict(ptr %arena, i64 %first, i64 %tag, i64 %invocation, i64 %index, i1 %agrees, i64 %value)
  br label %checked_first
checked_first:
  %after_latest = call i1 @ordered(ptr %arena, i64 %latest, i64 %tag, i64 %kind, i64 %invocation)
  br i1 %after_latest, label %checked, label %against_latest
against_latest:
  call i1 @conflict(ptr %arena, i64 %latest, i64 %tag, i64 %invocation, i64 %index, i1 %agrees, i64 %value)
  br label %checked
checked:
  br i1 %is_plain_write, label %leave_write, label %leave_read
leave_read:
  %own_cell = select i1 %after_first, ptr %first_cell, ptr %latest_cell
  store i64 %stamp, ptr %own_cell
  ret void
leave_write:
  %agreement = select i1 %agrees, i64 4, i64 0
  %write_stamp = or i64 %stamp, %agreement
  store i64 %write_stamp, ptr %cell
  ret void
}

define void @check_read(ptr %arena, i64 %cells, i64 %stride, i64 %plane, i64 %tag, i64 %invocation, i64 %index) nounwind {
start:
  call void @check_access(ptr %arena, i64 %cells, i64 %stride, i64 %plane, i64 %tag, i64 %invocation, i64 %index, i1 0, i64 0)
  ret void
}

; It stores the value too, so that the next lane of a vector is compared with it.
define void @check_write.$type(ptr %arena, i64 %cells, i64 %stride, i64 %plane, i64 %tag, i64 %invocation, i64 %index, i64 %data, i64 %data_stride, i64 %value) nounwind {
start:
  %offset = mul i64 %index, %data_stride
  %address = add i64 %data, %offset
  %element = inttoptr i64 %address to ptr
  %old = load $type, ptr %element, align 1
  %new = $narrow i64 %value to $type
  store $type %new, ptr %element, align 1
  %unchanged = icmp eq $type %old, %new
  call void @check_access(ptr %arena, i64 %cells, i64 %stride, i64 %plane, i64 %tag, i64 %invocation, i64 %index, i1 %unchanged, i64 %value)
  ret void
}

; Takes every access so far as happening before those to come: of all workgroups, or only of this one.
define void @acquire(ptr %arena, i64 %kind, i64 %of_all) nounwind {
start:
  %then = load i64, ptr %arena.clock
  %clock = add i64 %then, %the.tick
  store i64 %clock, ptr %arena.clock
  %is_buffer = trunc i64 %kind to i1
  %to_horizon = select i1 %is_buffer, ptr %arena.horizon_buffer, ptr %arena.horizon_shared
  %to_floor = select i1 %is_buffer, ptr %arena.floor_buffer, ptr %arena.floor_shared
  store i64 %clock, ptr %to_horizon
  %floor = load i64, ptr %to_floor
  %is_wide = trunc i64 %of_all to i1
  %lowered = select i1 %is_wide, i64 0, i64 %floor
  store i64 %lowered, ptr %to_floor
  ret void
}

; SplitMix64's finaliser.
define i64 @scramble(i64 %x) nounwind {
start:
  %a = lshr i64 %x, 30
  %b = xor i64 %x, %a
  %c = mul i64 %b, -4658895280553007687
  %d = lshr i64 %c, 27
  %e = xor i64 %c, %d
  %f = mul i64 %e, -7723592293110705685
  %g = lshr i64 %f, 31
  %h = xor i64 %f, %g
  ret i64 %h
}

; Changes a fingerprint, which is a sum of hashes, for one place whose value goes from %old to %new.
define void @mix(ptr %arena, i64 %at, i64 %owner, i64 %place, i64 %old, i64 %new) nounwind {
start:
  %upper = shl i64 %owner, 49
  %both = xor i64 %upper, %place
  %key = call i64 @scramble(i64 %both)
  %keyed_old = xor i64 %key, %old
  %keyed_new = xor i64 %key, %new
  %gone = call i64 @scramble(i64 %keyed_old)
  %come = call i64 @scramble(i64 %keyed_new)
  %to_sum = getelementptr i8, ptr %arena, i64 %at
  %sum = load i64, ptr %to_sum
  %less = sub i64 %sum, %gone
  %changed = add i64 %less, %come
  store i64 %changed, ptr %to_sum
  ret void
}

; Ends an iteration of a watched loop, with Brent's search for a cycle. In lockstep, the first to go on does it for all.
define i64 @iterate(ptr %arena, i64 %at, i64 %lockstep, i64 %budget) nounwind {
start:
  %to_count = getelementptr i8, ptr %arena, i64 %at
  %to_arrivals = getelementptr i64, ptr %to_count, i64 1
  %to_memory = getelementptr i64, ptr %to_count, i64 2
  %to_saved = getelementptr i64, ptr %to_count, i64 3
  %to_step = getelementptr i64, ptr %to_count, i64 4
  %step = load i64, ptr %arena.step
  %last_step = load i64, ptr %to_step
  %same_step = icmp eq i64 %step, %last_step
  %in_lockstep = trunc i64 %lockstep to i1
  %done_already = and i1 %in_lockstep, %same_step
  br i1 %done_already, label %go_on, label %count
count:
  store i64 %step, ptr %to_step
  %before = load i64, ptr %to_count
  %iterations = add i64 %before, 1
  store i64 %iterations, ptr %to_count
  %within_round = and i64 %before, $LAST_OF_ROUND
  %since_warm = sub i64 %within_round, $WARM_UP
  %watched = icmp ult i64 %since_warm, $WATCHED
  br i1 %watched, label %compare, label %check_budget
compare:
  %arrivals = load i64, ptr %to_arrivals
  store i64 0, ptr %to_arrivals
  %memory = load i64, ptr %to_memory
  %scrambled = call i64 @scramble(i64 %arrivals)
  %fingerprint = add i64 %scrambled, %memory
  %saved = load i64, ptr %to_saved
  %is_first = icmp eq i64 %since_warm, 0
  %other_bits = and i64 %iterations, %within_round
  %is_power_of_two = icmp eq i64 %other_bits, 0
  %keep = or i1 %is_first, %is_power_of_two
  %kept = select i1 %keep, i64 %fingerprint, i64 %saved
  store i64 %kept, ptr %to_saved
  %same = icmp eq i64 %saved, %fingerprint
  %repeats = select i1 %is_first, i1 0, i1 %same
  %seen = select i1 %repeats, i64 $REPEATS, i64 0
  ret i64 %seen
check_budget:
  %over = icmp ugt i64 %iterations, %budget
  %spent = select i1 %over, i64 $OVER_BUDGET, i64 0
  ret i64 %spent
go_on:
  ret i64 0
}
