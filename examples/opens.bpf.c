/* Two tracing programs: one reports the files that tasks open, and one refuses writes. */
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

char LICENSE[] SEC("license") = "GPL";

struct syscall_event {
	__u64 header;
	long id;
	unsigned long args[6];
};

struct file {
	unsigned int f_flags;
} __attribute__((preserve_access_index));

SEC("tracepoint/syscalls/sys_enter_openat")
int report(struct syscall_event *ctx)
{
	char comm[16], name[64];

	bpf_get_current_comm(comm, sizeof(comm));
	bpf_probe_read_user_str(name, sizeof(name), (const char *)ctx->args[1]);
	bpf_printk("%s (%d) opens %s", comm, bpf_get_current_pid_tgid() >> 32, name);
	return 0;
}

SEC("lsm/file_open")
int BPF_PROG(only_root_writes, struct file *file)
{
	__u32 uid = bpf_get_current_uid_gid();

	return uid && (file->f_flags & O_ACCMODE) != O_RDONLY ? -EPERM : 0;
}
