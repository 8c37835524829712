// neighbour.spvasm is this, through Slang 2026.14 (slangc -target spirv -g2 -O0), then spirv-opt -O.
[[vk::binding(0)]] RWStructuredBuffer<float> values;
groupshared float staged[4];

float neighbour(uint me) {
    return staged[3 - me];
}

[shader("compute")] [numthreads(4, 1, 1)]
void main(uint3 thread: SV_GroupThreadID) {
    staged[thread.x] = values[thread.x];
    values[thread.x] = neighbour(thread.x);
}
