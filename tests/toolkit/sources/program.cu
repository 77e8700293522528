// A whole program, as people write one.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <thrust/device_vector.h>
#include <torch/extension.h>

#include <chrono>
#include <iostream>
#include <vector>

#include "program.h"

using namespace std;
using namespace std::chrono;

#ifndef TILE
#define TILE 32
#endif

constexpr int kRepeats = 3;
const char* kUsage = R"(usage: program "{"
  } // the end)";
static vector<float> x;
cudaStream_t scale;
int n = atoi(getenv("N"));

namespace demo {

template <class T>
__global__ void __launch_bounds__(TILE) axpy(const T* x, T* y, Scale scale, int n) {
  int i = blockIdx.x * TILE + threadIdx.x;
  if (i < n) y[i] += scale.times(x[i]) * kRepeats;
}

template <class T>
void axpy(const vector<T>& x, T* y) {
  axpy<T><<<blocks_for(x.size(), TILE), TILE>>>(x.data(), y, Scale{2}, x.size());
  CHECK(cudaGetLastError());
}
template void axpy<float>(const vector<float>&, float*);

}  // namespace demo

extern "C" {
__global__ void lowest(half* out, const int32_t* which) {
  *out = __float2half(*which ? numeric_limits<float>::lowest() : INT_MAX / INT32_MAX);
}
}

__global__ void recurse(int depth) { recurse<<<1, 1>>>(depth - 1); }

__global__ void trap() { __trap(); }

__global__ void misspelt(float* y) { *y = kRepeets; }

torch::Tensor forward(torch::Tensor t) {
  AT_DISPATCH_FLOATING_TYPES(t.scalar_type(), "axpy", ([&] { demo::axpy<scalar_t>({}, 0); }));
  return t;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward, "}"); }

#ifdef _WIN32
int wmain(int argc, wchar_t** argv) {
#else
int main(int argc, char** argv) {
#endif
  cublasHandle_t handle;
  cout << kUsage << '}' << 1'000 << endl;
}
