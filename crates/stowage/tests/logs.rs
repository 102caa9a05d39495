//! What reaches `tracing`. It has a process to itself, since `tracing` caches across threads
//! whether an event is wanted.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use stowage::{Backend, Policy, Request, Space};
use tracing::span::{Attributes, Id, Record};

struct Lines(Arc<Mutex<String>>);

impl tracing::Subscriber for Lines {
    fn event(&self, event: &tracing::Event<'_>) {
        let mut text = self.0.lock().unwrap();
        write!(text, "\n{}", event.metadata().level()).unwrap();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            write!(text, " {field}={value:?}").unwrap()
        });
    }

    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn logged(action: impl FnOnce()) -> String {
    let text = Arc::<Mutex<String>>::default();
    tracing::subscriber::with_default(Lines(text.clone()), action);
    text.lock().unwrap().clone()
}

#[test]
fn slow_paths_leaks_and_failures_are_logged_and_nothing_else() {
    let device = Backend::Host.open(0).unwrap();
    device.set_limit(Space::Device, Some(8 << 20)).unwrap();
    device.set_retry_timeout(std::time::Duration::ZERO);
    let [pool, leaky] = [Policy::BFC; 2].map(|policy| policy.pool(&device).unwrap());
    assert!(logged(|| drop(pool.allocate(1024))).contains("DEBUG message=took a region"));
    assert_eq!(logged(|| drop(pool.allocate(1024))), "");
    let _leaked = leaky
        .allocate(Request::new(8 << 20).name("kv cache"))
        .unwrap();
    let refused =
        |retry| logged(|| assert!(pool.allocate(Request::new(1024).retry(retry)).is_err()));
    assert_eq!(refused(false), "");
    assert!(refused(true).contains("WARN message=out of memory"));
    let leak = logged(|| drop(leaky));
    assert!(
        leak.contains("still live") && leak.contains("kv cache") && leak.contains("buffers=1"),
        "{leak}"
    );
}
