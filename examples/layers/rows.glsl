layout(local_size_x = 8) in;  // one invocation for each row
layout(binding = 0) buffer Weights { float weights[]; };
layout(binding = 1) buffer Scores { float scores[]; };
layout(push_constant) uniform Shape { uint width; float gain; } shape;
