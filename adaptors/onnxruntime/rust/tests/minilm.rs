//! Needs the engine in `ORT_DYLIB_PATH` and all-MiniLM-L6-v2 in `MODEL`: see `cargo xtask embed`.

use ort::session::Session;
use ort::value::Tensor;
use stowage::{Backend, Policy, Space};

fn run(session: &mut Session, shape: [usize; 2]) -> ort::Result<Vec<f32>> {
    let all = |value: i64| Tensor::from_array((shape, vec![value; shape[0] * shape[1]]));
    let outputs = session.run(ort::inputs![all(2023)?, all(1)?, all(0)?])?;
    Ok(outputs[0].try_extract_tensor::<f32>()?.1.to_vec())
}

#[test]
fn a_session_matches_the_arena_and_recovers_from_the_limit()
-> Result<(), Box<dyn std::error::Error>> {
    let (model, environment) = (std::env::var("MODEL")?, ort::init().build()?);
    let dry = Policy::BFC.pool(&Backend::Dry.open(0)?)?;
    assert!(stowage_ort::register(&environment, &dry).is_err());

    let pool = Policy::PAGED.pool(&Backend::Host.open(0)?)?;
    pool.device().set_limit(Space::Device, Some(64 << 20))?;
    stowage_ort::register(&environment, &pool)?;
    let mut arena = Session::builder(&environment)?.commit_from_file(&model)?;
    let expected = run(&mut arena, [2, 16])?;
    assert_eq!(pool.stats().allocations, 0);

    let mut ours =
        (Session::builder(&environment)?.with_env_allocators()?).commit_from_file(&model)?;
    assert_eq!(run(&mut ours, [2, 16])?, expected);
    let error = run(&mut ours, [16, 384]).unwrap_err();
    assert!(error.to_string().contains("limit"), "{error}");
    assert_eq!(run(&mut ours, [2, 16])?, expected);
    drop(ours);
    assert_eq!(pool.stats().live_buffers, 0);
    Ok(())
}
