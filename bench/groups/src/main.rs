//! Measures groups of processes. With `member DEVICE SETTINGS`, it is one of those processes.

#[cfg(target_os = "linux")]
mod measure;

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [word, device, settings] if word == "member" => {
            stowage_bench_groups::member::run(device, settings);
            Ok(())
        }
        parts => measure::run(parts),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("groups of processes need Linux");
}
