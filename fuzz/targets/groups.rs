//! A group's file with any bytes in it, as a newcomer, a member and `stowage top` meet it.
#![no_main]

use std::os::unix::fs::FileExt;
use std::time::Duration;
use stowage::{Dry, Platform, Request};

const MIB: u64 = 1 << 20;

fn join(name: &str) -> stowage::Result<Platform> {
    let builder = Platform::builder().ignore_environment();
    let settings = format!("group={name},group_limit=8MiB,pool=direct");
    builder.executor(Dry::new(0)).settings(&settings).build()
}

fn write_piece(file: &std::fs::File, piece: &[u8]) {
    let Some((&[kind, low, high], bytes)) = piece.split_first_chunk() else {
        return;
    };
    let offset = u64::from(u16::from_le_bytes([low, high]));
    // Without a right checksum, no record would reach its parser.
    let sealed = |size| {
        let mut contents = bytes.to_vec();
        contents.resize(size, 0);
        [&crc32fast::hash(&contents).to_le_bytes()[..], &contents].concat()
    };
    match kind % 5 {
        0 => file.set_len(offset),
        1 => file.write_all_at(&sealed(12), offset / 16 * 16),
        2 => file.write_all_at(&sealed(4092), offset / 4096 * 4096),
        _ => file.write_all_at(bytes, offset),
    }
    .unwrap();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let name = format!("fuzz-{}", std::process::id());
    let find = || {
        let mut groups = stowage_group::survey().unwrap().into_iter();
        groups.find(|group| group.name == name).unwrap()
    };
    let [holder, asker] = [(); 2].map(|()| join(&name).unwrap());
    let held = holder.allocate(0, 6 * MIB).unwrap();
    let path = find().file;
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    for piece in data.split(|&byte| byte == 0xff) {
        write_piece(&file, piece);
    }

    let newcomer = join(&name);
    for member in newcomer.iter().chain([&asker]) {
        let request = Request::new(4 * MIB).timeout(Duration::ZERO);
        let error = member.allocate(0, request).unwrap_err();
        assert_eq!(error.out_of_memory().unwrap().neighbours[0].bytes, 6 * MIB);
        assert!(!error.to_string().contains('\x1b'));
        member.allocate(0, 2 * MIB).unwrap();
    }
    let seen = find();
    assert!(seen.error.is_some() || seen.charged_bytes() == 6 * MIB);

    for member in newcomer.into_iter().chain([asker]) {
        close(member);
    }
    drop(held);
    close(holder);
    std::fs::remove_file(path).unwrap();
});

fn close(member: Platform) {
    let device = member.device(0).unwrap().clone();
    drop(member);
    device.close().unwrap();
}
