//! Tensors on the host. What differs by backend is in the conformance suite.

mod dlpack;
#[cfg(feature = "plan")]
mod plans;
mod shapes;
mod views;

use std::fmt::Debug;
use stowage_core::{Device, ErrorKind, Result, Stream};
use stowage_host::Host;
use stowage_pool::Policy;
use stowage_tensor::{DType, Scope, Tensor, TensorAllocator, TensorDesc};

fn on(device: &Device) -> (TensorAllocator, Stream) {
    let tensors = TensorAllocator::new(&Policy::BFC.pool(device).unwrap());
    (tensors, device.default_stream().unwrap())
}

fn host() -> (TensorAllocator, Stream) {
    on(&Device::new(Host::new(0)).unwrap())
}

fn global(shape: &[u64], dtype: DType) -> TensorDesc {
    TensorDesc::new(shape, dtype, Scope::Global).unwrap()
}

fn texture(shape: &[u64]) -> TensorDesc {
    TensorDesc::new(shape, DType::F32, Scope::Texture).unwrap()
}

/// A tensor of 0, 1, 2 and so on.
fn counting(tensors: &TensorAllocator, stream: &Stream, desc: &TensorDesc) -> Tensor {
    let mut tensor = tensors.allocate(desc).unwrap();
    let values: Vec<_> = (0..desc.size() / 4).map(|value| value as f32).collect();
    tensor.write(stream, &values).unwrap();
    tensor
}

fn floats(tensor: &Tensor, stream: &Stream) -> Vec<f32> {
    let mut values = vec![-1.0; tensor.desc().size() as usize / 4];
    tensor.read(stream, &mut values).unwrap();
    values
}

#[track_caller]
fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}
