#version 450
#include "rows.glsl"

void main() {
    uint first = gl_GlobalInvocationID.x * shape.width;
    float largest = scores[first], sum = 0;
    for (uint column = 1; column < shape.width; column++)
        largest = max(largest, scores[first + column]);
    for (uint column = 1; column < shape.width; column++)
        sum += exp(scores[first + column] - largest);
    float share = 1 / sum;
    for (uint column = 0; column < shape.width; column++)
        weights[first + column] = exp(scores[first + column] - largest) * share;
}
