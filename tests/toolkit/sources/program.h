#pragma once
#include <sys/time.h>

#define CHECK(call) check((call), __FILE__, __LINE__)
inline void check(cudaError_t status, const char* file, int line) {
  if (status != cudaSuccess) std::cerr << file << ":" << line << std::endl;
}

inline int blocks_for(int n, int tile) { return (n + tile - 1) / tile; }

struct Scale {
  float factor;

  __host__ __device__ float times(float x) const { return factor * x; }
  void print() const { std::cout << factor; }
  friend std::ostream& operator<<(std::ostream& out, Scale s) { return out << s.factor; }
};
