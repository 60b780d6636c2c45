"""Linux's system calls: their names, numbers and kinds of parameter.

int, long   signed numbers of 32 and 64 bits      size        an unsigned count
hex, octal  an address or flags, and a file mode  path        a string
folder      a descriptor, or AT_FDCWD             open, prot  flags of open and mmap
in, out     bytes that the call takes or gives, with their length in the next parameter
"""

from collections.abc import Callable
from functools import cache

from emu.instrument.image import Syscall

_COLUMNS = {"x86-64": 0, "aarch64": 1}
_UNLISTED = ("hex",) * 6


def describer(isa: str) -> Callable[[int], Syscall | None]:
    return lambda number: _calls(isa).get(number)


@cache
def numbers(isa: str) -> dict[str, int]:
    return {call.name: number for number, call in _calls(isa).items()}


@cache
def _calls(isa: str) -> dict[int, Syscall]:
    calls = {}
    for name, *row in map(str.split, _TABLE.splitlines()):
        number, kinds = row[_COLUMNS[isa]], tuple(row[len(_COLUMNS) :])
        if number != "-":
            calls[int(number)] = Syscall(name, _UNLISTED if kinds == ("?",) else kinds)
    return calls


# The name, the numbers on x86-64 and AArch64, and the parameters.
_TABLE = """\
read 0 63 int out size
write 1 64 int in size
open 2 - path open octal
close 3 57 int
stat 4 - path hex
fstat 5 80 int hex
lstat 6 - path hex
poll 7 - hex size int
lseek 8 62 int long int
mmap 9 222 hex size prot hex int hex
mprotect 10 226 hex size prot
munmap 11 215 hex size
brk 12 214 hex
rt_sigaction 13 134 int hex hex size
rt_sigprocmask 14 135 int hex hex size
rt_sigreturn 15 139
ioctl 16 29 int hex hex
pread64 17 67 int out size long
pwrite64 18 68 int in size long
readv 19 65 int hex int
writev 20 66 int hex int
access 21 - path int
pipe 22 - hex
select 23 - int hex hex hex hex
sched_yield 24 124
mremap 25 216 hex size size hex hex
msync 26 227 hex size hex
mincore 27 232 hex size hex
madvise 28 233 hex size int
shmget 29 194 ?
shmat 30 196 ?
shmctl 31 195 ?
dup 32 23 int
dup2 33 - int int
pause 34 -
nanosleep 35 101 hex hex
getitimer 36 102 int hex
alarm 37 - int
setitimer 38 103 int hex hex
getpid 39 172
sendfile 40 71 int int hex size
socket 41 198 int int int
connect 42 203 int hex int
accept 43 202 int hex hex
sendto 44 206 int in size hex hex int
recvfrom 45 207 int out size hex hex hex
sendmsg 46 211 int hex hex
recvmsg 47 212 int hex hex
shutdown 48 210 int int
bind 49 200 int hex int
listen 50 201 int int
getsockname 51 204 int hex hex
getpeername 52 205 int hex hex
socketpair 53 199 int int int hex
setsockopt 54 208 int int int hex int
getsockopt 55 209 int int int hex hex
clone 56 220 hex hex hex hex hex
fork 57 -
vfork 58 -
execve 59 221 path hex hex
exit 60 93 int
wait4 61 260 int hex hex hex
kill 62 129 int int
uname 63 160 hex
semget 64 190 ?
semop 65 193 ?
semctl 66 191 ?
shmdt 67 197 ?
msgget 68 186 ?
msgsnd 69 189 ?
msgrcv 70 188 ?
msgctl 71 187 ?
fcntl 72 25 int int hex
flock 73 32 int int
fsync 74 82 int
fdatasync 75 83 int
truncate 76 45 path long
ftruncate 77 46 int long
getdents 78 - int hex size
getcwd 79 17 hex size
chdir 80 49 path
fchdir 81 50 int
rename 82 - path path
mkdir 83 - path octal
rmdir 84 - path
creat 85 - path octal
link 86 - path path
unlink 87 - path
symlink 88 - path path
readlink 89 - path out int
chmod 90 - path octal
fchmod 91 52 int octal
chown 92 - path int int
fchown 93 55 int int int
lchown 94 - path int int
umask 95 166 octal
gettimeofday 96 169 hex hex
getrlimit 97 163 int hex
getrusage 98 165 int hex
sysinfo 99 179 hex
times 100 153 hex
ptrace 101 117 long int hex hex
getuid 102 174
syslog 103 116 ?
getgid 104 176
setuid 105 146 int
setgid 106 144 int
geteuid 107 175
getegid 108 177
setpgid 109 154 int int
getppid 110 173
getpgrp 111 -
setsid 112 157
setreuid 113 145 int int
setregid 114 143 int int
getgroups 115 158 int hex
setgroups 116 159 int hex
setresuid 117 147 int int int
getresuid 118 148 hex hex hex
setresgid 119 149 int int int
getresgid 120 150 hex hex hex
getpgid 121 155 int
setfsuid 122 151 int
setfsgid 123 152 int
getsid 124 156 int
capget 125 90 hex hex
capset 126 91 ?
rt_sigpending 127 136 hex size
rt_sigtimedwait 128 137 hex hex hex size
rt_sigqueueinfo 129 138 int int hex
rt_sigsuspend 130 133 hex size
sigaltstack 131 132 hex hex
utime 132 - path hex
mknod 133 - path octal hex
uselib 134 - ?
personality 135 92 hex
ustat 136 - ?
statfs 137 43 path hex
fstatfs 138 44 int hex
sysfs 139 - ?
getpriority 140 141 int int
setpriority 141 140 int int int
sched_setparam 142 118 int hex
sched_getparam 143 121 int hex
sched_setscheduler 144 119 int int hex
sched_getscheduler 145 120 int
sched_get_priority_max 146 125 int
sched_get_priority_min 147 126 int
sched_rr_get_interval 148 127 ?
mlock 149 228 hex size
munlock 150 229 hex size
mlockall 151 230 hex
munlockall 152 231
vhangup 153 58 ?
modify_ldt 154 - ?
pivot_root 155 41 ?
_sysctl 156 - ?
prctl 157 167 int hex hex hex hex
arch_prctl 158 - hex hex
adjtimex 159 171 ?
setrlimit 160 164 int hex
chroot 161 51 ?
sync 162 81
acct 163 89 ?
settimeofday 164 170 ?
mount 165 40 ?
umount2 166 39 ?
swapon 167 224 ?
swapoff 168 225 ?
reboot 169 142 ?
sethostname 170 161 ?
setdomainname 171 162 ?
iopl 172 - ?
ioperm 173 - ?
create_module 174 - ?
init_module 175 105 ?
delete_module 176 106 ?
get_kernel_syms 177 - ?
query_module 178 - ?
quotactl 179 60 ?
nfsservctl 180 42 ?
getpmsg 181 - ?
putpmsg 182 - ?
afs_syscall 183 - ?
tuxcall 184 - ?
security 185 - ?
gettid 186 178
readahead 187 213 int long size
setxattr 188 5 path path in size hex
lsetxattr 189 6 path path in size hex
fsetxattr 190 7 int path in size hex
getxattr 191 8 path path out size
lgetxattr 192 9 path path out size
fgetxattr 193 10 int path out size
listxattr 194 11 path out size
llistxattr 195 12 path out size
flistxattr 196 13 int out size
removexattr 197 14 path path
lremovexattr 198 15 path path
fremovexattr 199 16 int path
tkill 200 130 int int
time 201 - hex
futex 202 98 hex int int hex hex hex
sched_setaffinity 203 122 int size hex
sched_getaffinity 204 123 int size hex
set_thread_area 205 - ?
io_setup 206 0 ?
io_destroy 207 1 ?
io_getevents 208 4 ?
io_submit 209 2 ?
io_cancel 210 3 ?
get_thread_area 211 - ?
lookup_dcookie 212 18 ?
epoll_create 213 - int
epoll_ctl_old 214 - ?
epoll_wait_old 215 - ?
remap_file_pages 216 234 ?
getdents64 217 61 int hex size
set_tid_address 218 96 hex
restart_syscall 219 128 ?
semtimedop 220 192 ?
fadvise64 221 223 int long long int
timer_create 222 107 int hex hex
timer_settime 223 110 int hex hex hex
timer_gettime 224 108 int hex
timer_getoverrun 225 109 int
timer_delete 226 111 int
clock_settime 227 112 ?
clock_gettime 228 113 int hex
clock_getres 229 114 int hex
clock_nanosleep 230 115 int hex hex hex
exit_group 231 94 int
epoll_wait 232 - int hex int int
epoll_ctl 233 21 int int int hex
tgkill 234 131 int int int
utimes 235 - path hex
vserver 236 - ?
mbind 237 235 ?
set_mempolicy 238 237 ?
get_mempolicy 239 236 ?
mq_open 240 180 ?
mq_unlink 241 181 ?
mq_timedsend 242 182 ?
mq_timedreceive 243 183 ?
mq_notify 244 184 ?
mq_getsetattr 245 185 ?
kexec_load 246 104 ?
waitid 247 95 int int hex hex hex
add_key 248 217 ?
request_key 249 218 ?
keyctl 250 219 ?
ioprio_set 251 30 ?
ioprio_get 252 31 ?
inotify_init 253 -
inotify_add_watch 254 27 int path hex
inotify_rm_watch 255 28 int int
migrate_pages 256 238 ?
openat 257 56 folder path open octal
mkdirat 258 34 folder path octal
mknodat 259 33 folder path octal hex
fchownat 260 54 folder path int int hex
futimesat 261 - ?
newfstatat 262 79 folder path hex hex
unlinkat 263 35 folder path hex
renameat 264 38 folder path folder path
linkat 265 37 folder path folder path hex
symlinkat 266 36 path folder path
readlinkat 267 78 folder path out int
fchmodat 268 53 folder path octal
faccessat 269 48 folder path int
pselect6 270 72 int hex hex hex hex hex
ppoll 271 73 hex size hex hex size
unshare 272 97 ?
set_robust_list 273 99 hex size
get_robust_list 274 100 int hex hex
splice 275 76 int hex int hex size hex
tee 276 77 int int size hex
sync_file_range 277 84 int long long hex
vmsplice 278 75 ?
move_pages 279 239 ?
utimensat 280 88 folder path hex hex
epoll_pwait 281 22 int hex int int hex size
signalfd 282 - int hex size
timerfd_create 283 85 int hex
eventfd 284 - int
fallocate 285 47 int int long long
timerfd_settime 286 86 int hex hex hex
timerfd_gettime 287 87 int hex
accept4 288 242 int hex hex hex
signalfd4 289 74 int hex size hex
eventfd2 290 19 int hex
epoll_create1 291 20 hex
dup3 292 24 int int hex
pipe2 293 59 hex open
inotify_init1 294 26 hex
preadv 295 69 int hex int long
pwritev 296 70 int hex int long
rt_tgsigqueueinfo 297 240 int int int hex
perf_event_open 298 241 ?
recvmmsg 299 243 int hex int hex hex
fanotify_init 300 262 ?
fanotify_mark 301 263 ?
prlimit64 302 261 int int hex hex
name_to_handle_at 303 264 ?
open_by_handle_at 304 265 ?
clock_adjtime 305 266 ?
syncfs 306 267 int
sendmmsg 307 269 int hex int hex
setns 308 268 ?
getcpu 309 168 hex hex
process_vm_readv 310 270 ?
process_vm_writev 311 271 ?
kcmp 312 272 ?
finit_module 313 273 ?
sched_setattr 314 274 ?
sched_getattr 315 275 ?
renameat2 316 276 folder path folder path hex
seccomp 317 277 ?
getrandom 318 278 out size hex
memfd_create 319 279 path hex
kexec_file_load 320 294 ?
bpf 321 280 ?
execveat 322 281 folder path hex hex hex
userfaultfd 323 282 ?
membarrier 324 283 int hex int
mlock2 325 284 hex size hex
copy_file_range 326 285 int hex int hex size hex
preadv2 327 286 int hex int long long hex
pwritev2 328 287 int hex int long long hex
pkey_mprotect 329 288 ?
pkey_alloc 330 289 ?
pkey_free 331 290 ?
statx 332 291 folder path hex hex hex
io_pgetevents 333 292 ?
rseq 334 293 hex size int hex
pidfd_send_signal 424 424 int int hex hex
io_uring_setup 425 425 ?
io_uring_enter 426 426 ?
io_uring_register 427 427 ?
open_tree 428 428 ?
move_mount 429 429 ?
fsopen 430 430 ?
fsconfig 431 431 ?
fsmount 432 432 ?
fspick 433 433 ?
pidfd_open 434 434 int hex
clone3 435 435 hex size
close_range 436 436 int int hex
openat2 437 437 ?
pidfd_getfd 438 438 ?
faccessat2 439 439 folder path int hex
process_madvise 440 440 ?
epoll_pwait2 441 441 int hex int hex hex size
mount_setattr 442 442 ?
quotactl_fd 443 443 ?
landlock_create_ruleset 444 444 ?
landlock_add_rule 445 445 ?
landlock_restrict_self 446 446 ?
memfd_secret 447 447 ?
process_mrelease 448 448 ?
futex_waitv 449 449 ?
set_mempolicy_home_node 450 450 ?
fchmodat2 452 452 folder path octal hex
"""
