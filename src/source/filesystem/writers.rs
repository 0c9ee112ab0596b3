//! Asks the operating system whether a file is open for writing.

use std::path::Path;

/// None where it cannot tell: on a network mount, or for another user's file without CAP_LEASE.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no safe library offers leases")]
pub fn has_writer(path: &Path) -> Option<bool> {
    use std::os::fd::AsRawFd;
    const F_SETSIG: i32 = 10;
    let file = std::fs::File::open(path).ok().filter(|_| is_on_local_disk(path))?;
    // SAFETY: these calls take integers only, and the descriptor is open.
    let control =
        |command, argument: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } == 0;
    // A writer that comes while we hold the lease sets off a signal, and the usual one would kill us.
    control(F_SETSIG, libc::SIGURG).then_some(())?;
    // The kernel grants a read lease only if nobody has the file open for writing.
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        true => control(libc::F_SETLEASE, libc::F_UNLCK).then_some(false),
        false => {
            (std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)).then_some(true)
        }
    }
}

/// Elsewhere another host may be writing, unseen by this kernel.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no statfs")]
pub fn is_on_local_disk(path: &Path) -> bool {
    use std::os::unix::ffi::OsStrExt;
    // ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs and overlayfs.
    const LOCAL: [u32; 8] = [
        0xef53,
        0x5846_5342,
        0x9123_683e,
        0x2fc1_2fc1,
        0xf2f5_2010,
        0xca45_1a4e,
        0x0102_1994,
        0x794c_7630,
    ];
    let Ok(path) = std::ffi::CString::new(path.as_os_str().as_bytes()) else { return false };
    // SAFETY: the struct is plain data, and both pointers outlive the call.
    unsafe {
        let mut found: libc::statfs = std::mem::zeroed();
        libc::statfs(path.as_ptr(), &mut found) == 0 && LOCAL.contains(&(found.f_type as u32))
    }
}

#[cfg(not(target_os = "linux"))]
pub fn has_writer(_: &Path) -> Option<bool> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn is_on_local_disk(_: &Path) -> bool {
    false
}
