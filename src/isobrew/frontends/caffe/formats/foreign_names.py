"""Well-known layer types and fields that isobrew lacks, and the fork that has each."""

# A field that is no block of a layer comes with its message, less "Parameter".
_NAMES = {
    "NVCaffe (NVIDIA/caffe)": """
        DetectNetTransformation TRT detectnet_augmentation_param detectnet_groundtruth_param trt_param
        Pooling.torch_pooling
    """,
    "NVCaffe (NVIDIA/caffe) or FlowNet2 (lmb-freiburg/flownet2)": "L1Loss",
    "Intel Caffe (intel/caffe)": """
        BoxData MnActivation SpatialDropout mn_activation_param mn_grad_compress_param spatial_dropout_param
        eval_detection_param Convolution.fusion_type Reshape.pixelshuffler Transformation.bgr2rgb
    """,
    "DeepLab (TheLegendAli/DeepLab-Context2)": """
        AdaptiveBiasChannel BiasChannel DenseCRF DomainTransform DomainTransformForwardOnly MatRead MatWrite
        SpatialProduct UniqueLabel adaptive_bias_channel_param bias_channel_param dense_crf_param
        domain_transform_param mat_read_param unique_label_param
    """,
    "MobileNet-YOLO (eric612/MobileNet-YOLO)": """
        AssistedExcitation LaneData SegmentationEvaluate YoloSeg segmentation_evaluate_param yolo_seg_param
    """,
    "happynear/caffe-windows": """
        BatchContrastiveLoss Insanity LargeMarginInnerProduct Local NCALoss Noise Pairwise PredictBox SubRegion
        batch_contrastive_loss_param insanity_param largemargin_inner_product_param local_param nca_param
        pairwise_param predict_box_param sub_region_param ImageData.face_transform ImageData.balance_class
        Softmax.hard_ratio
    """,
    "FlowNet2 (lmb-freiburg/flownet2)": """
        BlackAugmentation Correlation1D CustomData DisparityData Downsample FLOWriter FloatReader FloatWriter
        FlowAugmentation GenerateAugmentationParameters ImgReader ImgWriter NegReLU PFMWriter black_augmentation_param
        coeff_schedule_param downsample_param l1_loss_param lpq_loss_param reader_param writer_param
        Layer.reshape_every_iter Augmentation.chromatic_eigvec Correlation.do_abs Correlation.single_direction
        Data.preselection_file Data.rand_permute Data.slice_point Filler.diag_val
    """,
    "the fork for temporal segment networks (yjxiong/caffe)": """
        BatchReduction SegData SyncBN batch_reduction_param seg_data_param Net.mem_param Solver.richness
        Transformation.fix_crop Transformation.is_flow Transformation.max_distort Transformation.more_fix_crop
        Transformation.multi_scale Transformation.scale_ratios
    """,
    "several forks, such as yjxiong/caffe and facebookarchive/C3D": "VideoData video_data_param",
    "C3D (facebookarchive/C3D)": "Convolution3D Deconvolution3D Pooling3D convolution3d_param pooling3d_param",
    "unsky/Deformable-ConvNets-caffe": "DeformableConvolution deformable_convolution_param",
    "Ristretto (pmgysel/caffe)": """
        ConvolutionRistretto DeconvolutionRistretto FcRistretto LRNRistretto Quantization.exp_bits
        Quantization.exp_max Quantization.exp_min Quantization.mant_bits
    """,
    "CRF-RNN (torrvision/caffe)": "MultiStageMeanfield multi_stage_meanfield_param",
}
_FORKS = {name: fork for fork, names in _NAMES.items() for name in names.split()}
_BY_OLD_TYPE = {name.upper(): fork for name, fork in _FORKS.items()}


def fork_of_type(name: str) -> str | None:
    """Also for a type of the old `layers`, such as DENSE_CRF."""
    return _FORKS.get(name) or (_BY_OLD_TYPE.get(name.replace("_", "")) if name.isupper() else None)


def fork_of_field(message: str, name: str) -> str | None:
    return _FORKS.get(f"{message.removesuffix('Parameter')}.{name}") or _FORKS.get(name)
