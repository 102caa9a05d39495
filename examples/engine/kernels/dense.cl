kernel void dense(global const float* input, global const float* weights, global const float* bias,
                  global float* output, uint depth, uint columns) {
    uint index = get_global_id(0), row = index / columns, column = index % columns;
    float sum = bias[column];
    for (uint k = 0; k < depth; k++) {
        sum += input[row * depth + k] * weights[k * columns + column];
    }
    output[index] = fmax(sum, 0.1f * sum);
}
