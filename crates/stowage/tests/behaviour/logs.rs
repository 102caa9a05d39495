//! What reaches `tracing`.

use crate::rig::*;
use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use stowage::{Policy, Request};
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
    // With one subscriber, `tracing` lets whichever thread comes first decide if an event is wanted.
    let _second = tracing::Dispatch::new(Lines(Arc::default()));
    tracing::subscriber::with_default(Lines(text.clone()), action);
    text.lock().unwrap().clone()
}

#[test]
fn slow_paths_leaks_and_failures_are_logged_and_nothing_else() {
    each(&[Policy::BFC], Some(8 * MIB), |rig| {
        assert!(logged(|| drop(rig.pool.allocate(KIB))).contains("DEBUG message=took a region"));
        assert_eq!(logged(|| drop(rig.pool.allocate(KIB))), "");
        let pool = Policy::BFC.pool(&rig.device).unwrap();
        let _leaked = pool
            .allocate(Request::new(8 * MIB).name("kv cache"))
            .unwrap();
        assert_eq!(
            logged(|| _ = rig.refusal(Request::new(KIB).retry(false))),
            ""
        );
        assert!(logged(|| _ = rig.refusal(KIB)).contains("WARN message=out of memory"));
        let leak = logged(|| drop(pool));
        assert!(
            leak.contains("still live") && leak.contains("kv cache") && leak.contains("buffers=1"),
            "{leak}"
        );
    });
}
