//! The tables of docs/sharing.md.

use anyhow::{Result, bail, ensure};
use std::time::{Duration, Instant};
use stowage::{Backend, Buffer, Platform, Pool};
use stowage_bench_groups::churn;
use stowage_bench_groups::peer::Site;
use stowage_trace::{Event, Trace};

const DEVICES: [&str; 2] = ["host:0", "cuda:0"];
const GROUP: &str = "group=bench,group_limit=64MiB";
const ROUNDS: usize = 101;

pub fn run(parts: &[String]) -> Result<()> {
    let site = Site::new(std::env::current_exe()?)?;
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("STOWAGE_GROUP_FOLDER", site.folder()) };
    let all = ["churn", "waits", "events"].map(String::from);
    let parts = if parts.is_empty() { &all[..] } else { parts };
    parts.iter().try_for_each(|part| match &**part {
        "churn" => churn(&site),
        "waits" => waits(&site),
        "events" => events(&site),
        "gpu" => on_the_gpu(&site),
        _ => bail!("the parts are gpu, {}", all.join(", ")),
    })
}

fn churn(site: &Site) -> Result<()> {
    println!("\n16 processes, with 1,000 kills, stops and starts. `cuda` is the stand-in.");
    for device in DEVICES {
        println!(
            "{device}: {:?}",
            churn::run(site, device, "group_limit", 1000)?
        );
    }
    Ok(())
}

fn waits(site: &Site) -> Result<()> {
    println!("\n| Milliseconds until 48 MiB are served | Median | Worst of {ROUNDS} | Target |");
    println!("|---|--:|--:|--:|");
    let row = |name: String, mut times: Vec<f64>, target| {
        let (median, worst) = (median(&mut times), times[ROUNDS - 1]);
        println!("| {name} | {median:.1} | {worst:.1} | {target} |");
    };
    for device in DEVICES {
        let (mut after_kill, mut from_idle) = (Vec::new(), Vec::new());
        let mut asker = site.join(device, GROUP)?;
        for _ in 0..ROUNDS {
            let mut holder = site.join(device, GROUP)?;
            for command in ["take 48", "touch", "free"] {
                holder.ask(command)?;
            }
            // The request then falls anywhere between the holder's looks.
            std::thread::sleep(Duration::from_micros(fastrand::u64(5000..10_000)));
            from_idle.push(asker.ask("take 48")? as f64 / 1e3);
            asker.ask("free")?;
            holder.ask("take 48").and_then(|_| holder.ask("touch"))?;
            asker.send("take 48 5000")?;
            std::thread::sleep(Duration::from_micros(fastrand::u64(20_000..30_000)));
            let start = Instant::now();
            holder.kill();
            asker.reply()?;
            after_kill.push(start.elapsed().as_secs_f64() * 1e3);
            asker.ask("free").and_then(|_| asker.ask("trim"))?;
        }
        row(format!("{device}, after `kill -9`"), after_kill, 50);
        row(format!("{device}, from idle memory"), from_idle, 20);
    }
    Ok(())
}

/// Two processes on the machine's own CUDA driver.
fn on_the_gpu(site: &Site) -> Result<()> {
    let (mut first, mut second) = (site.join("gpu:0", GROUP)?, site.join("gpu:0", GROUP)?);
    first.ask("take 48").and_then(|_| first.ask("touch"))?;
    ensure!(
        second.ask("take 48 100").is_err(),
        "two processes passed their limit"
    );
    first.ask("free")?;
    let from_idle = second.ask("take 48 5000")? as f64 / 1e3;
    second.ask("touch")?;
    second.kill();
    let after_kill = first.ask("take 48 5000")? as f64 / 1e3;
    println!(
        "Two processes kept to one limit. One got the other's idle memory in {from_idle:.1} ms,"
    );
    println!("and a killed one's memory in {after_kill:.1} ms.");
    Ok(())
}

fn events(site: &Site) -> Result<()> {
    const ROOMY: &str = "group=events,group_limit=100%";
    let _neighbours = [(); 3].map(|()| site.join("host:0", ROOMY));
    println!("\n| Nanoseconds per event, in a group of four | Alone | In the group | Ratio |");
    println!("|---|--:|--:|--:|");
    let traces = stowage_bench::recorded_traces("traces")?;
    for policy in ["paged", "bfc", "direct"] {
        for (name, trace) in traces.iter().take(if policy == "direct" { 1 } else { 6 }) {
            let (mut times, mut ratios) = ([Vec::new(), Vec::new()], Vec::new());
            // New pools each round, since a pool's place in memory moves its time by a few percent.
            for round in 0..21 {
                for side in [round % 2, 1 - round % 2] {
                    let settings = format!("pool={policy},{}", ["limit=100%", ROOMY][side]);
                    let builder = Platform::builder().ignore_environment().settings(&settings);
                    let platform = builder.backend(Backend::Host).build()?;
                    let warm_up = if policy == "direct" { 0 } else { 10 };
                    let passes = (0..warm_up + 5).map(|_| pass(platform.pool(0)?, trace));
                    let mut passes = passes.collect::<Result<Vec<_>>>()?;
                    times[side].push(median(&mut passes[warm_up..]));
                }
                ratios.push(times[1][round] / times[0][round]);
            }
            let ([alone, within], ratio) =
                (times.map(|mut it| median(&mut it)), median(&mut ratios));
            println!("| {policy}, {name} | {alone:.1} | {within:.1} | {ratio:.3} |");
        }
    }
    Ok(())
}

/// Replays a trace once, and returns the nanoseconds per event.
fn pass(pool: &Pool, trace: &Trace) -> Result<f64> {
    let mut slots: Vec<Option<Buffer>> = (0..trace.slot_count()).map(|_| None).collect();
    let start = Instant::now();
    for event in trace.events() {
        match *event {
            Event::Alloc { slot, size, .. } => slots[slot as usize] = Some(pool.allocate(size)?),
            Event::Free { slot, .. } => slots[slot as usize] = None,
            _ => {}
        }
    }
    Ok(start.elapsed().as_nanos() as f64 / trace.event_count() as f64)
}

/// Leaves the values sorted.
fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
