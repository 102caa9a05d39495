extern "C" __global__ void dense(const float* input, const float* weights, const float* bias,
                                 float* output, unsigned depth, unsigned columns, unsigned outputs) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= outputs) {
        return;
    }
    unsigned row = index / columns, column = index % columns;
    float sum = bias[column];
    for (unsigned k = 0; k < depth; k++) {
        sum += input[row * depth + k] * weights[k * columns + column];
    }
    output[index] = fmaxf(sum, 0.1f * sum);
}
