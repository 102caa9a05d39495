//! Exports a device's figures through the `metrics` crate, and prints them as Prometheus reads them.
//! A server calls `publish` every second or so.

use metrics::{counter, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;
use stowage::{Backend, Device, Platform, Request, Space};

fn publish(device: &Device) {
    let (now, usage) = (device.metrics(), device.usage(Space::Device));
    let labels = [("device", device.info().to_string())];
    gauge!("stowage_live_bytes", &labels).set(now.live_bytes as f64);
    gauge!("stowage_held_bytes", &labels).set(usage.held_bytes as f64);
    for (name, count) in [
        ("stowage_failures_total", now.failures),
        ("stowage_waits_total", now.waits),
        ("stowage_evictions_total", now.evictions),
        (
            "stowage_waited_microseconds_total",
            now.time_waited.as_micros() as u64,
        ),
        (
            "stowage_driver_microseconds_total",
            now.time_in_driver.as_micros() as u64,
        ),
    ] {
        counter!(name, &labels).absolute(count);
    }
    // A name that is gone keeps its last value, unless the exporter is given an idle timeout.
    for holder in device.holders(Space::Device).into_iter().take(20) {
        let labels = [labels[0].clone(), ("name", holder.name)];
        gauge!("stowage_named_bytes", &labels).set(holder.bytes as f64);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let platform = Platform::builder()
        .backend(Backend::best())
        .settings("limit=64MiB")
        .build()?;
    let _cache = platform.allocate(0, Request::new(48 << 20).name("kv cache"))?;
    let _refused = platform.allocate(0, Request::new(32 << 20).retry(false));
    publish(platform.device(0)?);
    print!("{}", prometheus.render());
    Ok(())
}
