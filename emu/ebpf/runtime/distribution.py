"""What programs commonly ask of a kernel, as Linux 7.3 on x86-64 answers in a distribution."""

_BUILT_IN = """
    BPF BPF_SYSCALL BPF_JIT BPF_JIT_DEFAULT_ON BPF_LSM BPF_EVENTS BPF_STREAM_PARSER
    BPF_UNPRIV_DEFAULT_OFF HAVE_EBPF_JIT CGROUP_BPF LWTUNNEL_BPF IPV6_SEG6_BPF
    NETFILTER_BPF_LINK XDP_SOCKETS DEBUG_INFO DEBUG_INFO_BTF DEBUG_INFO_BTF_MODULES DEBUG_FS
    64BIT X86 X86_64 SMP NUMA MMU MODULES COMPAT IA32_EMULATION X86_X32_ABI
    ARCH_HAS_SYSCALL_WRAPPER THREAD_INFO_IN_TASK X86_KERNEL_IBT RANDOMIZE_BASE RANDOMIZE_MEMORY
    VMAP_STACK HOTPLUG_CPU UNWINDER_ORC KALLSYMS KALLSYMS_ALL KPROBES KPROBES_ON_FTRACE
    KRETPROBES UPROBES KPROBE_EVENTS UPROBE_EVENTS FPROBE FTRACE FUNCTION_TRACER DYNAMIC_FTRACE
    FTRACE_SYSCALLS TRACEPOINTS TRACING PERF_EVENTS STACKTRACE PREEMPT_VOLUNTARY PREEMPT_DYNAMIC
    PREEMPTION PREEMPT_COUNT PREEMPT_RCU TREE_RCU HIGH_RES_TIMERS NO_HZ_COMMON NO_HZ_FULL HZ_250
    SCHED_INFO SCHEDSTATS SCHED_SMT FAIR_GROUP_SCHED CFS_BANDWIDTH PSI TASKSTATS TASK_DELAY_ACCT
    TASK_IO_ACCOUNTING CGROUPS MEMCG CPUSETS BLK_CGROUP CGROUP_SCHED CGROUP_PIDS
    CGROUP_NET_CLASSID CGROUP_NET_PRIO SOCK_CGROUP_DATA NAMESPACES NET_NS PID_NS USER_NS UTS_NS
    IPC_NS TIME_NS SECURITY SECURITY_NETWORK SECURITY_PATH SECURITY_SELINUX SECURITY_APPARMOR
    SECURITY_LANDLOCK SECURITY_YAMA SECCOMP SECCOMP_FILTER AUDIT AUDITSYSCALL IMA KEYS SLUB SWAP
    SPARSEMEM_VMEMMAP TRANSPARENT_HUGEPAGE HUGETLB_PAGE BLOCK IO_URING PROC_FS SYSFS TMPFS
    FUSE_FS FUTEX EPOLL NET INET IPV6 UNIX PACKET NETFILTER SYN_COOKIES MPTCP XFRM NET_SCHED
    NET_CLS_ACT NET_XGRESS NETKIT IP_MULTIPLE_TABLES IPV6_MULTIPLE_TABLES IPV6_SUBTREES
    NET_RX_BUSY_POLL TCP_CONG_CUBIC TCP_MD5SIG NF_CONNTRACK_MARK NF_CONNTRACK_ZONES
"""
_MODULES = """
    NF_CONNTRACK NF_NAT NF_TABLES NET_CLS_BPF NET_ACT_BPF NET_SCH_INGRESS NET_SCH_FQ
    TCP_CONG_BBR TLS VETH TUN BRIDGE VLAN_8021Q VXLAN GENEVE WIREGUARD EXT4_FS XFS_FS BTRFS_FS
    OVERLAY_FS NFS_FS KVM
"""
_LEFT_OUT = """
    BPF_JIT_ALWAYS_ON BPF_KPROBE_OVERRIDE BPF_LIRC_MODE2 X86_32 ARM ARM64 PPC PPC64 S390 RISCV
    LOONGARCH MIPS FRAME_POINTER FUNCTION_ERROR_INJECTION PREEMPT PREEMPT_NONE PREEMPT_RT
    NO_HZ_IDLE HZ_100 HZ_300 HZ_1000 SCHED_CORE SECURITY_SMACK KASAN KCSAN LOCKDEP PROVE_LOCKING
    DEBUG_PREEMPT
"""
_VALUES = {
    **dict.fromkeys(_BUILT_IN.split(), "y"),
    **dict.fromkeys(_MODULES.split(), "m"),
    **dict.fromkeys(_LEFT_OUT.split(), ""),
    "HZ": "250",
    "NR_CPUS": "8192",
    "NODES_SHIFT": "10",
    "PAGE_SHIFT": "12",
    "PGTABLE_LEVELS": "5",
    "MAX_SKB_FRAGS": "17",
    "DEFAULT_TCP_CONG": '"cubic"',
    "DEFAULT_HOSTNAME": '"(none)"',
}
CONFIG = {f"CONFIG_{name}": value for name, value in _VALUES.items()}

_KFUNCS = """
    arena_alloc_pages arena_fill_pages arena_free_pages arena_free_seq arena_reserve_pages
    call_rcu call_rcu_tasks_trace cast_to_kern_ctx cgroup_acquire cgroup_ancestor cgroup_from_id
    cgroup_psi_refresh cgroup_read_xattr cgroup_release copy_from_user_dynptr copy_from_user_str
    copy_from_user_str_dynptr copy_from_user_task_dynptr copy_from_user_task_str
    copy_from_user_task_str_dynptr copy_to_user cpu_relax cpumask_acquire cpumask_and
    cpumask_any_and_distribute cpumask_any_distribute cpumask_clear cpumask_clear_cpu
    cpumask_copy cpumask_create cpumask_empty cpumask_equal cpumask_first cpumask_first_and
    cpumask_first_zero cpumask_full cpumask_intersects cpumask_or cpumask_populate
    cpumask_release cpumask_set_cpu cpumask_setall cpumask_subset cpumask_test_and_clear_cpu
    cpumask_test_and_set_cpu cpumask_test_cpu cpumask_weight cpumask_xor crypto_ctx_acquire
    crypto_ctx_create crypto_ctx_release crypto_decrypt crypto_encrypt ct_change_status
    ct_change_timeout ct_insert_entry ct_release ct_set_nat_info ct_set_status ct_set_timeout
    dynptr_adjust dynptr_clone dynptr_copy dynptr_file_discard dynptr_from_file dynptr_from_skb
    dynptr_from_skb_meta dynptr_from_xdp dynptr_is_null dynptr_is_rdonly dynptr_memset
    dynptr_size dynptr_slice dynptr_slice_rdwr get_dentry_xattr get_file_xattr get_kmem_cache
    get_mem_cgroup get_root_mem_cgroup get_task_exe_file icmp_send inode_init_xattr
    iter_bits_destroy iter_bits_new iter_bits_next iter_css_destroy iter_css_new iter_css_next
    iter_css_task_destroy iter_css_task_new iter_css_task_next iter_dmabuf_destroy
    iter_dmabuf_new iter_dmabuf_next iter_kmem_cache_destroy iter_kmem_cache_new
    iter_kmem_cache_next iter_num_destroy iter_num_new iter_num_next iter_task_destroy
    iter_task_new iter_task_next iter_task_vma_destroy iter_task_vma_new iter_task_vma_next
    key_put kfunc_call_memb_release ksock_acquire ksock_bind ksock_connect ksock_create
    ksock_release ksock_send ksock_sendto list_add list_back list_del list_empty list_front
    list_is_first list_is_last list_pop_back list_pop_front list_push_back list_push_back_impl
    list_push_front list_push_front_impl local_irq_restore local_irq_save lookup_system_key
    lookup_user_key map_sum_elem_count mem_cgroup_flush_stats mem_cgroup_memory_events
    mem_cgroup_node_page_state mem_cgroup_page_state mem_cgroup_usage mem_cgroup_vm_events
    obj_drop obj_drop_impl obj_new obj_new_impl path_d_path percpu_obj_drop percpu_obj_drop_impl
    percpu_obj_new percpu_obj_new_impl preempt_disable preempt_enable proactive_reclaim
    probe_read_kernel_dynptr probe_read_kernel_str_dynptr probe_read_user_dynptr
    probe_read_user_str_dynptr put_file put_mem_cgroup rbtree_add rbtree_add_impl rbtree_first
    rbtree_left rbtree_remove rbtree_right rbtree_root rcu_read_lock rcu_read_unlock rdonly_cast
    real_data_inode refcount_acquire refcount_acquire_impl remove_dentry_xattr res_spin_lock
    res_spin_lock_irqsave res_spin_unlock res_spin_unlock_irqrestore send_signal_task
    session_cookie session_is_return set_dentry_xattr sk_assign_tcp_reqsk skb_ct_alloc
    skb_ct_lookup sock_addr_set_sun_path sock_destroy sock_ops_enable_tx_tstamp sock_read_xattr
    strcasecmp strcasestr strchr strchrnul strcmp strcspn stream_print_stack
    stream_print_stack_impl stream_vprintk stream_vprintk_impl strlen strncasecmp strncasestr
    strnchr strnlen strnstr strrchr strspn strstr task_acquire task_from_pid task_from_vpid
    task_get_cgroup1 task_release task_under_cgroup task_work_schedule_resume
    task_work_schedule_resume_impl task_work_schedule_signal task_work_schedule_signal_impl
    tcp_ops_set_flags tcp_ops_set_rcvlowat throw timer_cancel_async user_anon_mmap user_munmap
    verify_pkcs7_signature wq_init wq_set_callback wq_set_callback_impl wq_start xdp_ct_alloc
    xdp_ct_lookup xdp_get_xfrm_state xdp_metadata_rx_hash xdp_metadata_rx_timestamp
    xdp_metadata_rx_vlan_tag xdp_pull_data xdp_xfrm_state_release
"""
_OTHER_SYMBOLS = """
    __bpf_trap css_rstat_flush css_rstat_updated tcp_cong_avoid_ai tcp_reno_cong_avoid
    tcp_reno_ssthresh tcp_reno_undo_cwnd tcp_slow_start __preempt_count bpf_prog_active cpu_info
    cpu_number current_task runqueues this_cpu_off init_task init_net init_mm jiffies jiffies_64
    page_offset_base vmemmap_base __per_cpu_offset nr_cpu_ids _stext _etext socket_file_ops
    bpf_link_fops bpf_map_fops bpf_prog_fops btf_fops
"""
SYMBOLS = frozenset((*(f"bpf_{name}" for name in _KFUNCS.split()), *_OTHER_SYMBOLS.split()))
