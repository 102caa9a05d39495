//! The models and workloads that the benchmarks compare against stay as published.

use stowage_bench::{models::Model, recorded_traces, workloads::Workload};

#[test]
fn models_reproduce_the_reference_table() {
    // Events, peak live MiB, then peak held over peak live for each of `Model::ALL`.
    let expected = [
        "bert-varlen 19511 477 2.535 1.094 2.146 1.484 14.25",
        "distilgpt2-train 39508 1878 1.223 1.063 2.181 2.175 4.79",
        "gpt2-decode 131202 543 1.124 1.058 1.887 1.115 6.35",
        "gpt2-serve 177726 975 1.527 1.045 2.102 1.742 14.13",
        "resnet50-batches 15951 488 1.328 1.193 2.095 1.338 6.59",
        "whisper-tiny 59039 266 1.203 1.097 2.157 1.346 1.79",
    ];
    let traces = recorded_traces(concat!(env!("CARGO_MANIFEST_DIR"), "/../traces")).unwrap();
    let rows = traces.iter().map(|(name, trace)| {
        let live = trace.peak_live_bytes() as f64;
        let ratios = Model::ALL.map(|model| {
            let digits = if model == Model::TvmPooled { 2 } else { 3 };
            format!(
                "{:.digits$}",
                model.replay(trace).peak_held_bytes as f64 / live
            )
        });
        format!(
            "{name} {} {:.0} {}",
            trace.event_count(),
            live / f64::from(1 << 20),
            ratios.join(" ")
        )
    });
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}

#[test]
fn a_workload_depends_on_its_seed_alone() {
    for workload in Workload::STRESS.into_iter().chain(Workload::SHIFTING) {
        let [first, again, other] = [1, 1, 2].map(|seed| workload.generate(seed));
        assert!(
            first.events() == again.events() && first.events() != other.events(),
            "{workload:?}"
        );
    }
}

#[test]
fn the_shifting_workloads_are_those_of_the_reference_table() {
    // Peak live GiB, then peak held over peak live for PyTorch's two allocators.
    let expected = [
        "concat-cache 10.2 2.199 1.001",
        "long-generation 7.1 14.185 1.014",
        "encoder-batches 3.6 2.553 1.007",
        "overlapping-requests 14.8 1.037 1.029",
        "tiny-and-huge 7.6 2.828 1.287",
    ];
    let row = |workload: Workload| {
        let (name, trace) = (workload.name(), workload.generate(1));
        let live = trace.peak_live_bytes() as f64;
        let held = |at: usize| Model::ALL[at].replay(&trace).peak_held_bytes as f64 / live;
        format!(
            "{name} {:.1} {:.3} {:.3}",
            live / f64::from(1 << 30),
            held(0),
            held(1)
        )
    };
    assert_eq!(Workload::SHIFTING.map(row), expected);
}
