//! What the operating system says of its memory.

/// The page size, and the memory that the process may have: the machine's, or its container's.
pub(crate) fn page_size_and_total() -> (u64, u64) {
    let (page_size, total) = page_size_and_physical_memory();
    #[cfg(target_os = "linux")]
    let total =
        crate::container::memory_limit("/".as_ref()).map_or(total, |limit| limit.min(total));
    (page_size, total)
}

/// What the machine can give without swapping, and the process has not yet used of its `total`.
pub(crate) fn available_memory(total: u64) -> Option<u64> {
    let bytes = |path, key| {
        let text = std::fs::read_to_string(path).ok()?;
        let line = text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
    };
    let used = bytes("/proc/self/status", "RssAnon:").unwrap_or(0);
    Some(bytes("/proc/meminfo", "MemAvailable:")?.min(total.saturating_sub(used)))
}

/// The size of Linux's transparent huge pages: 2 MiB on x86-64, and up to 512 MiB on Arm.
pub(crate) fn huge_page_size() -> Option<u64> {
    let size = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    let size = size.ok()?.trim().parse().ok();
    size.filter(|&size: &u64| size.is_power_of_two())
}

/// The kernel's major and minor number, or zeros if it does not say.
#[cfg(target_os = "linux")]
pub(crate) fn linux_release() -> [u32; 2] {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    std::array::from_fn(|_| {
        numbers
            .next()
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    })
}

/// How many addresses the process may have: by its `ulimit -v`, and by where its stack lies.
#[cfg(target_os = "linux")]
pub(crate) fn address_space() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: the pointer is to a local, which a failure leaves as it is.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    let stack = std::ptr::from_ref(&limit).addr() as u64;
    #[allow(clippy::useless_conversion, reason = "it has 32 bits on some systems")]
    stack.next_power_of_two().min(limit.rlim_cur.into())
}

#[cfg(unix)]
fn page_size_and_physical_memory() -> (u64, u64) {
    // SAFETY: `sysconf` only reads.
    let [page, pages] =
        [libc::_SC_PAGESIZE, libc::_SC_PHYS_PAGES].map(|name| unsafe { libc::sysconf(name) });
    (page as u64, (page as u64).saturating_mul(pages as u64))
}

#[cfg(windows)]
fn page_size_and_physical_memory() -> (u64, u64) {
    use windows_sys::Win32::System::SystemInformation::*;
    let mut system = SYSTEM_INFO::default();
    let mut memory = MEMORYSTATUSEX {
        dwLength: size_of::<MEMORYSTATUSEX>() as u32,
        ..Default::default()
    };
    // SAFETY: the pointers are to locals, and the second states its size.
    unsafe {
        GetSystemInfo(&mut system);
        GlobalMemoryStatusEx(&mut memory);
    }
    (system.dwPageSize.into(), memory.ullTotalPhys)
}
