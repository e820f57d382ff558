// Calls a user's function on rows, and finds by reference counts the parts of each result that are not its own.
//
// Python ends a daemon thread at exit by unwinding its stack, without the GIL. So this file uses the plain C API: no
// frame is noexcept or catches everything, as nanobind's do, and no destructor touches a Python object.
#include <nanobind/nanobind.h>
#include <structmember.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#include "example/numpy.h"

namespace feedline {
namespace {

// As in feedline.elements.kinds.
enum class Kind { kLeaf, kArray, kMemmap, kVoid, kBytearray, kTensor, kTuple, kList, kDict, kRecord, kObject };

// Values nested deeper than this are not copied.
constexpr int kDeepest = 100;

// The first fields of an array and of a dtype, which NumPy's ABI fixes.
struct Dtype {
  PyObject head;
  PyTypeObject* scalar_type;
  char kind;
};

struct Array {
  PyObject head;
  char* data;
  int ndim;
  Py_ssize_t *shape, *strides;
  PyObject* base;
  Dtype* dtype;
  int flags;
};

constexpr int kOwnsData = 0x4, kAligned = 0x100, kWritable = 0x400;
PyTypeObject *array_type, *void_type;

Array* as_array(PyObject* object) { return reinterpret_cast<Array*>(object); }
bool is_array(Kind kind) { return kind == Kind::kArray || kind == Kind::kMemmap; }

Py_ssize_t item_count(const Array* array) {
  Py_ssize_t count = 1;
  for (int axis = 0; axis < array->ndim; ++axis) count *= array->shape[axis];
  return count;
}

// Whether the value is a number, a string or the like. Most values need only this check.
bool is_plain(PyObject* value) {
  const PyTypeObject* type = Py_TYPE(value);
  return !(type->tp_flags & (Py_TPFLAGS_HEAPTYPE | Py_TPFLAGS_HAVE_GC)) && type != array_type && type != void_type &&
         type != &PyByteArray_Type && type->tp_base != array_type;
}

// A container or an array of the input. It is held, so that its address cannot go to another object.
struct Note {
  PyObject* object;
  Kind kind;
  bool given = false;          // It was there before the call.
  bool foreign = false;        // It is an attribute of an object that may have been passed by reference.
  PyObject* holder = nullptr;  // A container in the input that holds it.
  Py_ssize_t holders = 0;      // How many such containers hold it.
  Py_ssize_t inside = 0;       // The references that they hold.
  Py_ssize_t outside = 1;      // All other references before the call.
  Py_ssize_t base_count = 0;   // References to its base. A new view of a view shows only in this count.
  size_t slot = 0;
};

// Where the walk found a value. `refs` is how many references that place has to it. The walk holds one more.
struct Place {
  PyObject* parent;
  Py_ssize_t refs = 1;
};

// Copies the parts of a function's result that something else can still reach. Once `failed_` is set, so is a Python
// exception, and every walk stops.
class Owner {
 public:
  Owner(PyObject* kind_of, PyObject* copy, PyObject* owns_storage)
      : kind_of_(kind_of), copy_(copy), owns_storage_(owns_storage) {}

  bool note_input(PyObject* row) {
    if (is_plain(row)) return true;
    note(row, {nullptr, 0}, false, 0);
    for (Note& note : notes_) {
      note.outside = Py_REFCNT(note.object) - note.inside;
      note.base_count = base_count(note);
    }
    recounted_ = false;
    return !failed_;
  }

  // Steals the reference to `result`. Returns a new reference, or null on an error.
  PyObject* own(PyObject* result) {
    if (is_plain(result)) return result;
    // Copy small views first, since such a view may be the only other reference to its array.
    for (const bool last : {false, true}) {
      last_pass_ = last;
      put_off_ = false;
      Py_INCREF(result);
      PyObject* copy = fix(result, {nullptr}, 0);
      Py_DECREF(result);
      if (copy) Py_SETREF(result, copy);
      if (failed_ || !put_off_) break;
    }
    if (failed_) Py_CLEAR(result);
    return result;
  }

  void forget_input() {
    for (const Note& note : notes_) {
      index_[note.slot] = 0;
      Py_DECREF(note.object);
    }
    notes_.clear();
  }

  void release() {
    forget_input();
    for (const auto& [type, kind] : kinds_) Py_DECREF(type);
  }

 private:
  PyObject* checked(PyObject* object) {
    if (!object) failed_ = true;
    return object;
  }

  Py_ssize_t number(PyObject* answer) {
    if (!checked(answer)) return 0;
    const Py_ssize_t value = PyLong_AsSsize_t(answer);
    Py_DECREF(answer);
    if (value == -1 && PyErr_Occurred()) failed_ = true;
    return failed_ ? 0 : value;
  }

  Kind kind_of(PyObject* value) {
    PyTypeObject* type = Py_TYPE(value);
    if (type == array_type) return Kind::kArray;
    if (type == &PyTuple_Type) return Kind::kTuple;
    if (type == &PyDict_Type) return Kind::kDict;
    if (type == &PyList_Type) return Kind::kList;
    PyObject* key = reinterpret_cast<PyObject*>(type);
    for (const auto& [known, kind] : kinds_) {
      if (known == key) return kind;
    }
    if (failed_) return Kind::kLeaf;
    Py_INCREF(key);
    Kind kind = static_cast<Kind>(number(PyObject_CallOneArg(kind_of_, key)));
    // The walks read these layouts directly.
    if ((is_array(kind) && !PyType_IsSubtype(type, array_type)) || (kind == Kind::kTuple && !PyTuple_Check(value)) ||
        (kind == Kind::kList && !PyList_Check(value)) || (kind == Kind::kDict && !PyDict_Check(value))) {
      kind = Kind::kLeaf;
    }
    kinds_.emplace_back(key, kind);
    return kind;
  }

  // `visit(child, place)` returns a new reference to put in the child's place, or null. It may run Python code, so
  // bounds are read anew for each child.
  template <typename Visit>
  void each_child(PyObject* node, Kind kind, const Visit& visit) {
    const auto at = [&](const auto& locate) {
      PyObject* child = *locate();
      if (!child || is_plain(child)) return;
      Py_INCREF(child);
      if (PyObject* copy = visit(child, Place{node})) {
        if (PyObject** slot = locate(); slot && *slot == child) std::swap(*slot, copy);
        Py_DECREF(copy);
      }
      Py_DECREF(child);
    };
    if (kind == Kind::kTuple || kind == Kind::kList) {
      for (Py_ssize_t i = 0; i < Py_SIZE(node) && !failed_; ++i) {
        at([&] { return i < Py_SIZE(node) ? PySequence_Fast_ITEMS(node) + i : nullptr; });
      }
      if (PyTuple_CheckExact(node) || PyList_CheckExact(node)) return;
    } else if (kind == Kind::kArray) {
      const Array* array = as_array(node);
      for (Py_ssize_t i = 0; !failed_ && object_at(array, i); ++i) at([&] { return object_at(array, i); });
      return;
    } else if (kind < Kind::kTuple) {
      return;
    }
    PyObject* attributes =
        Py_TYPE(node)->tp_dictoffset && !failed_ ? checked(PyObject_GenericGetDict(node, nullptr)) : nullptr;
    if (kind == Kind::kDict) each_value(node, node, attributes == node ? nullptr : attributes, true, visit);
    if (attributes && attributes != node) {
      each_value(node, attributes, kind == Kind::kDict ? node : nullptr, false, visit);
    }
    Py_XDECREF(attributes);
    for (PyTypeObject* type = Py_TYPE(node); type && type->tp_flags & Py_TPFLAGS_HEAPTYPE; type = type->tp_base) {
      for (const PyMemberDef* member = type->tp_members; member && member->name && !failed_; ++member) {
        if (member->type != T_OBJECT_EX || member->flags & READONLY) continue;
        at([&] { return reinterpret_cast<PyObject**>(reinterpret_cast<char*>(node) + member->offset); });
      }
    }
  }

  // Some dicts keep each item as an attribute too. Such a pair is one place, which is visited with the items.
  template <typename Visit>
  void each_value(PyObject* node, PyObject* dict, PyObject* mirror, bool items, const Visit& visit) {
    PyObject *key, *child;
    for (Py_ssize_t position = 0; !failed_ && PyDict_Next(dict, &position, &key, &child);) {
      if (is_plain(child)) continue;
      Py_INCREF(key);
      Py_INCREF(child);
      const bool paired = mirror && PyDict_GetItem(mirror, key) == child;
      if (PyObject* copy = paired && !items ? nullptr : visit(child, Place{node, 1 + paired})) {
        if (PyDict_SetItem(dict, key, copy) || (paired && PyDict_SetItem(mirror, key, copy))) failed_ = true;
        Py_DECREF(copy);
      }
      Py_DECREF(child);
      Py_DECREF(key);
    }
  }

  // Returns the address of item `index` of an object array, or null if there is no such item.
  static PyObject** object_at(const Array* array, Py_ssize_t index) {
    if (array->dtype->kind != 'O' || !(array->flags & kAligned) || index >= item_count(array)) return nullptr;
    char* item = array->data;
    for (int axis = array->ndim - 1; axis > 0; index /= array->shape[axis--]) {
      item += index % array->shape[axis] * array->strides[axis];
    }
    return reinterpret_cast<PyObject**>(array->ndim ? item + index * array->strides[0] : item);
  }

  size_t slot_of(const PyObject* object) const {
    const size_t mask = index_.size() - 1;
    size_t slot = (reinterpret_cast<uintptr_t>(object) * uint64_t{0x9E3779B97F4A7C15} >> 32) & mask;
    while (index_[slot] && notes_[index_[slot] - 1].object != object) slot = (slot + 1) & mask;
    return slot;
  }

  Note* find(const PyObject* object) {
    const size_t number = notes_.empty() ? 0 : index_[slot_of(object)];
    return number ? &notes_[number - 1] : nullptr;
  }

  Note& enter(PyObject* object, Kind kind, Place place) {
    if (2 * notes_.size() >= index_.size()) {
      index_.assign(std::max<size_t>(64, 4 * index_.size()), 0);
      for (size_t i = 0; i < notes_.size(); ++i) index_[notes_[i].slot = slot_of(notes_[i].object)] = i + 1;
    }
    const size_t slot = slot_of(object);
    if (!index_[slot]) {
      notes_.push_back({.object = Py_NewRef(object), .kind = kind, .slot = slot});
      index_[slot] = notes_.size();
    }
    Note& note = notes_[index_[slot] - 1];
    note.holder = place.parent;
    note.holders += place.parent != nullptr;
    note.inside += place.refs;
    return note;
  }

  void note(PyObject* node, Place place, bool foreign, int depth) {
    const Kind kind = kind_of(node);
    if (kind == Kind::kLeaf) return;
    Note& entry = enter(node, kind, place);
    entry.foreign |= foreign || depth > kDeepest;
    if (std::exchange(entry.given, true) || entry.foreign) return;
    each_child(node, kind, [&](PyObject* child, Place inner) -> PyObject* {
      note(child, inner, kind == Kind::kObject, depth + 1);
      return nullptr;
    });
  }

  // Counts the references inside the input again. The function may have changed its containers, and a reference that it
  // only moved must not count as one that it kept.
  void recount() {
    if (std::exchange(recounted_, true)) return;
    for (Note& note : notes_) note.holder = nullptr, note.holders = note.inside = 0;
    for (size_t i = 0, given = notes_.size(); i < given; ++i) {
      if (notes_[i].foreign) continue;
      each_child(notes_[i].object, notes_[i].kind, [&](PyObject* child, Place place) -> PyObject* {
        if (const Kind kind = kind_of(child); kind != Kind::kLeaf) enter(child, kind, place);
        return nullptr;
      });
    }
  }

  static Py_ssize_t base_count(const Note& note) {
    const PyObject* base = is_array(note.kind) ? as_array(note.object)->base : nullptr;
    return base ? base->ob_refcnt : 0;
  }

  static Py_ssize_t growth(const Note& note) { return Py_REFCNT(note.object) - note.inside - note.outside; }

  // The note of an object that has more references than its place and the walk account for.
  Note* note_of(PyObject* object, Place place) {
    if (Py_REFCNT(object) <= place.refs + 1) return nullptr;
    recount();
    return find(object);
  }

  // Whether nothing can reach the object but its place, and an input that nobody kept.
  bool is_alone(PyObject* object, Place place, const Note* note) {
    if (!note) return Py_REFCNT(object) <= place.refs + 1;
    if (note->foreign || note->holders > 1 || (note->given && base_count(*note) > note->base_count)) return false;
    if (place.parent && note->holder == place.parent) return growth(*note) <= 1;
    if (growth(*note) > place.refs + 1) return false;
    for (int depth = 0; note->holder; ++depth) {
      note = find(note->holder);
      if (depth > kDeepest || growth(*note) > 0 || note->holders > 1) return false;
    }
    return true;
  }

  // For an array that `is_alone`: whether nothing else can reach its memory, and it uses enough of that memory.
  bool owns_memory(PyObject* object, Kind kind) {
    PyObject* whole = object;
    bool given = false;
    while (PyObject* base = given ? nullptr : as_array(whole)->base) {
      if (!PyObject_TypeCheck(base, array_type)) break;
      Py_INCREF(base);
      const Note* note = note_of(base, {nullptr});
      const bool alone = is_alone(base, {nullptr}, note);
      given = note && note->given;
      Py_DECREF(base);
      if (!alone) return false;
      kind = kind_of(whole = base);
    }
    const Array *view = as_array(object), *array = as_array(whole);
    // A mapping is the base of its memmap, and an attribute of it and of its views.
    const bool mapped = kind == Kind::kMemmap && array->base && !PyObject_TypeCheck(array->base, array_type);
    if (!mapped && !(view->flags & kWritable && (given || (array->flags & kOwnsData && !array->base)))) return false;
    if (view == array) return true;
    const bool alike = view->dtype == array->dtype;
    const Py_ssize_t used = alike ? item_count(view) : bytes_in(object);
    return used * (mapped ? 1 : 2) >= (alike ? item_count(array) : bytes_in(whole));
  }

  Py_ssize_t bytes_in(PyObject* array) { return failed_ ? 0 : number(PyObject_GetAttrString(array, "nbytes")); }

  // Replaces the node's shared children with copies and returns null, or returns a new reference to a copy of the node.
  PyObject* fix(PyObject* node, Place place, int depth) {
    const Kind kind = kind_of(node);
    if (kind == Kind::kLeaf || depth > kDeepest) return nullptr;
    const Note* note = note_of(node, place);
    if (failed_) return nullptr;
    const bool given = note && note->given;
    if (!is_alone(node, place, note)) {
      if (kind == Kind::kObject || (PyTuple_CheckExact(node) && holds_plain(node))) return nullptr;
      if (note && note->foreign && is_given_object(place.parent)) return nullptr;
      put_off_ = true;
      return last_pass_ ? copy(node, place) : nullptr;
    }
    if (!given) {
      if (kind == Kind::kVoid || (is_array(kind) && !owns_memory(node, kind))) return copy(node, place);
      if (kind == Kind::kTensor && !number(PyObject_CallOneArg(owns_storage_, node))) return copy(node, place);
    }
    each_child(node, kind, [&](PyObject* child, Place inner) { return fix(child, inner, depth + 1); });
    return nullptr;
  }

  bool is_given_object(const PyObject* object) {
    const Note* note = find(object);
    return note && note->given && note->kind == Kind::kObject;
  }

  static bool holds_plain(PyObject* sequence) {
    PyObject** items = PySequence_Fast_ITEMS(sequence);
    return std::all_of(items, items + Py_SIZE(sequence), is_plain);
  }

  PyObject* copy(PyObject* node, Place place) {
    if (failed_) return nullptr;
    if (Note* note = find(node); note && place.parent && note->holder == place.parent) {
      note->inside -= place.refs;
      if (!--note->holders) note->holder = nullptr;
    }
    const bool flat = PyList_CheckExact(node) && holds_plain(node);
    return checked(flat ? PyList_GetSlice(node, 0, Py_SIZE(node)) : PyObject_CallOneArg(copy_, node));
  }

  PyObject *kind_of_, *copy_, *owns_storage_;
  std::vector<std::pair<PyObject*, Kind>> kinds_;
  std::vector<Note> notes_;
  std::vector<size_t> index_;  // A hash table of each note's place in `notes_`, plus one.
  bool failed_ = false, recounted_ = true, last_pass_ = false, put_off_ = false;
};

bool call_all(PyObject* function, PyObject* rows, PyObject* results, PyObject* convert, Owner* owner) {
  // Python code notices signals by itself.
  const bool is_python = PyFunction_Check(function);
  for (Py_ssize_t i = 0; i < Py_SIZE(rows); ++i) {
    if (!is_python && PyErr_CheckSignals()) return false;
    PyObject* row = Py_NewRef(PySequence_Fast_ITEMS(rows)[i]);
    PyObject* result = nullptr;
    if (!owner || owner->note_input(row)) {
      result = PyTuple_CheckExact(row)
                   ? PyObject_Vectorcall(function, PySequence_Fast_ITEMS(row), Py_SIZE(row), nullptr)
                   : PyObject_Vectorcall(function, &row, 1, nullptr);
    }
    if (result && convert != Py_None) Py_SETREF(result, PyObject_CallOneArg(convert, result));
    if (owner) {
      if (result) result = owner->own(result);
      owner->forget_input();
    }
    Py_DECREF(row);
    const bool done = result && !PyList_Append(results, result);
    Py_XDECREF(result);
    if (!done) return false;
  }
  return true;
}

PyObject* call_rows(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  PyObject* hooks = count == 5 ? arguments[4] : nullptr;
  const bool own = hooks && PyTuple_Check(hooks) && Py_SIZE(hooks) == 3;
  if (!(own || hooks == Py_None) || !PyList_Check(arguments[2])) {
    PyErr_SetString(PyExc_TypeError, "Expected a function, rows, a list, a conversion or None, and 3 hooks or None.");
    return nullptr;
  }
  PyObject* rows = PySequence_Fast(arguments[1], "Rows are a sequence.");
  if (!rows) return nullptr;
  const auto hook = [&](Py_ssize_t i) { return own ? PyTuple_GET_ITEM(hooks, i) : nullptr; };
  Owner owner(hook(0), hook(1), hook(2));
  bool done = false;
  try {
    done = call_all(arguments[0], rows, arguments[2], arguments[3], own ? &owner : nullptr);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  }
  owner.release();
  Py_DECREF(rows);
  return done ? Py_NewRef(Py_None) : nullptr;
}

}  // namespace

void bind_ownership(nb::module_& module) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  array_type = reinterpret_cast<PyTypeObject*>(nb::object(numpy.attr("ndarray")).release().ptr());
  void_type = reinterpret_cast<PyTypeObject*>(nb::object(numpy.attr("void")).release().ptr());
  static PyMethodDef functions[] = {
      {"call_rows", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_rows)), METH_FASTCALL, nullptr},
      {}};
  if (PyModule_AddFunctions(module.ptr(), functions)) throw nb::python_error();
}

}  // namespace feedline
