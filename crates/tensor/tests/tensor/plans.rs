use crate::{floats, global, host, on, refused, texture};
use stowage_core::ErrorKind::{InvalidInput, TooLarge};
use stowage_mock::Mock;
use stowage_plan::{Buffer, Plan, Planner};
use stowage_tensor::{BoundPlan, DType, View};

fn plan(buffers: &[Buffer]) -> Plan {
    Planner::new().steps(100).plan(buffers).unwrap()
}

#[test]
fn smaller_shapes_reuse_the_plan_and_larger_ones_are_refused_by_name() {
    let (tensors, _) = host();
    let buffers = [
        Buffer::new(0..2, 400).named("logits"),
        Buffer::new(1..3, 400),
    ];
    let bound = BoundPlan::new(&tensors, plan(&buffers)).unwrap();
    let rows = |count| global(&[count, 10], DType::F32);
    for count in [0, 3, 10] {
        let tensor = bound.tensor(0, &rows(count)).unwrap();
        assert_eq!(tensor.offset(), bound.plan().placements()[0].offset());
    }
    assert_eq!(tensors.pool().stats().allocations, 1);
    refused(
        bound.tensor(0, &rows(11)),
        TooLarge,
        "\"logits\": float32[11, 10] in global needs 440",
    );
    refused(
        bound.tensor_with(1, &rows(10), View::new().offset(4)),
        TooLarge,
        "#1",
    );
    refused(
        bound.slice(0).unwrap().view(&rows(11)),
        InvalidInput,
        "has 400",
    );
    refused(bound.slice(2), InvalidInput, "no #2");
}

#[test]
fn a_name_must_pick_one_buffer() {
    let buffers = ["a", "b", "a"].map(|name| Buffer::new(0..1, 8).named(name));
    let bound = BoundPlan::new(&host().0, plan(&buffers)).unwrap();
    assert_eq!(bound.index_of("b").unwrap(), 1);
    refused(bound.index_of("a"), InvalidInput, "#0 and #2");
    refused(bound.index_of("c"), InvalidInput, "no buffer named \"c\"");
}

#[test]
fn an_empty_plan_takes_no_memory() {
    let (tensors, _) = host();
    let bound = BoundPlan::new(&tensors, plan(&[])).unwrap();
    assert_eq!(
        (
            bound.plan().arena_sizes(),
            tensors.pool().stats().driver_calls
        ),
        (&[0][..], 0)
    );
}

#[test]
fn a_plan_is_split_at_the_largest_allocation_and_stays_aligned() {
    const MIB: u64 = 1 << 20;
    let mock = Mock::new(0, 1 << 30).with_info(|info| info.largest_allocation = 4 * MIB);
    let (tensors, _) = on(&mock.device().unwrap());
    let buffers = vec![Buffer::new(0..1, MIB).aligned(65_536); 9];
    let bound = BoundPlan::new(&tensors, plan(&buffers)).unwrap();
    assert_eq!(
        (bound.plan().arena_sizes().len(), tensors.used_bytes()),
        (3, 9 * MIB)
    );
    for index in 0..9 {
        let slice = bound.slice(index).unwrap();
        let start = slice.buffer().unwrap().device_address().unwrap() + slice.offset();
        assert_eq!(start % 65_536, 0);
    }
    drop(bound);
    let huge = plan(&[Buffer::new(0..1, 5 * MIB).named("table")]);
    refused(BoundPlan::new(&tensors, huge), TooLarge, "\"table\"");
    mock.refuse(u64::MAX);
    let more = plan(&vec![Buffer::new(0..1, 3 * MIB); 9]);
    let request = stowage_pool::Request::new(0).retry(false);
    assert!(BoundPlan::with_request(&tensors, more, request).is_err());
    assert_eq!(tensors.used_bytes(), 0);
}

#[test]
fn a_plan_binds_to_the_callers_buffers_and_holds_textures() {
    let (tensors, stream) = host();
    let (pool, desc) = (tensors.pool(), texture(&[2, 3, 4]));
    let layout = desc.image_layout(pool.device()).unwrap().unwrap();
    let image = Buffer::new(0..1, layout.size).aligned(layout.alignment);
    let plan = plan(&[image.clone(), image]);
    let bind = |buffers| BoundPlan::from_buffers(&tensors, plan.clone(), buffers);
    refused(bind(vec![]), InvalidInput, "needs 1 buffers");
    refused(
        bind(vec![pool.allocate(255).unwrap()]),
        InvalidInput,
        "arena 0",
    );
    let foreign = host().0.pool().allocate(256).unwrap();
    refused(bind(vec![foreign]), InvalidInput, "another device");
    let bound = bind(vec![pool.allocate(256).unwrap()]).unwrap();
    let mut pair = [0, 1].map(|index| bound.tensor(index, &desc).unwrap());
    drop(bound);
    pair[0].write(&stream, &[1f32; 24]).unwrap();
    pair[1].write(&stream, &[2f32; 24]).unwrap();
    assert_eq!(floats(&pair[0], &stream), [1.0; 24]);
}
