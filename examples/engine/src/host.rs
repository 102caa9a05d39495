//! The engine on the host, which the others are checked against.

use crate::network::{self, Job, Run};
use anyhow::Result;
use stowage::tensor::Tensor;
use stowage::{Backend, Buffer};

pub fn run(job: Job) -> Result<Run> {
    let stream = Backend::Host.open(0)?.create_stream()?;
    network::infer(job, &stream, |layer| {
        let sizes = [layer.depth, layer.columns, layer.outputs].map(|size| size as usize);
        let [weights, bias] = layer.parameters.map(Buffer::as_slice);
        let [weights, bias] = [weights?, bias?].map(bytemuck::cast_slice);
        Ok(Tensor::with_slices(
            [layer.input, layer.output],
            |[input, output]| dense([input, weights, bias], output, sizes),
        )?)
    })
}

pub fn dense(
    [input, weights, bias]: [&[f32]; 3],
    output: &mut [f32],
    [depth, columns, outputs]: [usize; 3],
) {
    for (index, value) in output[..outputs].iter_mut().enumerate() {
        let (row, column) = (index / columns, index % columns);
        let products = (0..depth).map(|k| input[row * depth + k] * weights[k * columns + column]);
        let sum = bias[column] + products.sum::<f32>();
        *value = sum.max(0.1 * sum);
    }
}

#[test]
fn the_kernel_agrees_with_a_layer_worked_by_hand() {
    let (input, weights) = ([1.0, 2.0, 3.0, 4.0], [1.0, -2.0, 3.0, -4.0]);
    let (bias, mut output) = ([0.5, 2.0], [0.0; 4]);
    dense([&input, &weights, &bias], &mut output, [2, 2, 4]);
    assert_eq!(output, [7.5, -0.8, 15.5, -2.0]);
}
