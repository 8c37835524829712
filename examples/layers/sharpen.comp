#version 450
#include "rows.glsl"

void main() {
    uint first = gl_GlobalInvocationID.x * shape.width;
    for (uint column = 0; column < shape.width; column++)
        scores[first + column] = shape.gain * weights[first + column];
}
