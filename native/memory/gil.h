#pragma once

#include <Python.h>
#include <unistd.h>

namespace feedline {

// Lets other threads run Python for as long as it lives.
class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;

  // Before 3.14, Python ends a thread that asks for the GIL while the interpreter exits. It does so by unwinding the
  // stack, which would abort the process here. The thread sleeps until the process ends instead.
  ~GilReleased() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace feedline
