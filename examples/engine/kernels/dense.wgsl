// Compile with `naga dense.wgsl dense.spv`.
@group(0) @binding(0) var<storage, read> input: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn dense(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= arrayLength(&output) {
        return;
    }
    let columns = arrayLength(&bias);
    let depth = arrayLength(&weights) / columns;
    let row = id.x / columns;
    let column = id.x % columns;
    var sum = bias[column];
    for (var k = 0u; k < depth; k++) {
        sum += input[row * depth + k] * weights[k * columns + column];
    }
    output[id.x] = max(sum, 0.1 * sum);
}
